# @package _global_
# An engine's remaining life. Run scripts/prepare_turbofan.py, and add data.train=train.csv data.test=test.csv.
defaults:
  - override /task: regression
  - override /data: turbofan

batching: {size: 16, window: 64}
model: {hidden: 64}
optim: {lr: 0.005}
trainer: {epochs: 30}
