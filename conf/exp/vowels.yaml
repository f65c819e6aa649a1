# @package _global_
# Name the speaker in Japanese Vowels: add data.train=TRAIN.ts data.test=TEST.ts.
defaults:
  - override /data: ts
  - override /batching: lockstep

batching: {size: 16, window: 32}
model: {hidden: 64, dropout: 0.3, recurrent_dropout: 0.2, slowness_penalty: 2.0}
optim: {lr: 0.01, weight_decay: 0.3, average: 0.98}
trainer: {epochs: 30}
