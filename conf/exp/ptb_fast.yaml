# @package _global_
# The Penn Treebank in a few minutes, to a better perplexity than +exp=ptb.
defaults:
  - override /data: ptb
  - override /cell: lstm
  - override /optim: adamw

batching: {size: 32, window: 32}
model: {hidden: 256, layers: 1, tied: true, dropout: 0.1, sampled_words: 1500}
optim: {lr: 0.008, weight_decay: 0.05, warmup: 0.02, schedule: linear, cooldown: 0.7}
trainer: {epochs: 2}
