# @package _global_
# The TensorFlow tutorial's small model of the Penn Treebank (Zaremba et al., 2014).
defaults:
  - override /data: ptb
  - override /cell: lstm
  - override /optim: sgd

batching: {size: 20, window: 20}
model: {hidden: 200, layers: 2, init_scale: 0.1}
# The rate of 1 is sgd's default, so that optim=adamw brings its own.
optim: {clip: 5.0, schedule: exponential, decay: 0.5, flat_epochs: 4}
trainer: {epochs: 13}
