# @package _global_
# Any cell on the Penn Treebank at one size, in under a minute. +search=cells compares them all.
defaults:
  - override /data: ptb
  - override /cell: lstm
  - override /block: residual
  - override /optim: adamw

batching: {size: 32, window: 20}
block: {mlp: 2.0}
model: {parameters: 500000, embedding: 32, layers: 2, final_norm: none, tied: true, sampled_words: 500}
optim: {lr: 0.01, weight_decay: 0.05, warmup: 0.05, schedule: linear, cooldown: 0.7}
trainer: {epochs: 1, validate_steps: 250, precision: float32, eval_lanes: 20}
tracking: {figures: false}
