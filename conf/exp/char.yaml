# @package _global_
# The characters of your own text: add data.train=FILE.
defaults:
  - override /data: characters
  - override /cell: lstm

batching: {size: 32, window: 64}
model: {hidden: 256, dropout: 0.1}
optim: {lr: 0.005, weight_decay: 0.05, warmup: 0.02}
trainer: {epochs: 5}
