# @package _global_
# A language model of your own text, over sub-words: add data.train=FILE, a folder, a glob or an archive.
defaults:
  - override /data: subwords
  - override /cell: lstm
  - override /optim: adamw

batching: {size: 32, window: 32}
model: {hidden: 256, tied: true, dropout: 0.2, sampled_words: 2000}
optim: {lr: 0.008, weight_decay: 0.15, warmup: 0.02, schedule: linear, cooldown: 0.7}
trainer: {epochs: 7}
