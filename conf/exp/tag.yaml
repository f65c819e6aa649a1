# @package _global_
# A tag for each word of your sentences, such as names or phrases: add data.train=FILE, in CoNLL's format.
defaults:
  - override /data: conll
  - override /cell: lstm
  - override /block: bidirectional

model: {hidden: 128, dropout: 0.35, embedding_dropout: 0.05}
optim: {lr: 0.006, normalize: targets}
trainer: {epochs: auto}
