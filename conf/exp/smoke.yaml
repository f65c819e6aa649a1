# @package _global_
# Seconds: a tiny model on the first lines of the Penn Treebank, to see that everything works.
defaults:
  - override /data: ptb_sample
  - override /cell: lstm

batching: {size: 8, window: 16}
model: {hidden: 32}
optim: {lr: 0.02}
trainer: {epochs: 2}
