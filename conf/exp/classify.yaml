# @package _global_
# A class, several labels or a number for each of your texts: add data.train=FILE data.target=COLUMN.
defaults:
  - override /data: labelled_text
  - override /cell: lstm
  - override /block: bidirectional

model: {hidden: 128, dropout: 0.4, embedding_dropout: 0.05}
optim: {lr: 0.005, average: 0.99, normalize: targets}
trainer: {epochs: auto}
