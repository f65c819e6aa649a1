# @package _global_
# Forecast sequences of unequal length from an array file.
defaults:
  - override /data: ragged

model: {hidden: 32}
optim: {lr: 0.02}
trainer: {epochs: 15}
