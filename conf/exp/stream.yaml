# @package _global_
# Forecast a simulation that runs while the model trains.
defaults:
  - override /data: springs

model: {hidden: 32}
optim: {lr: 0.02, total_steps: 520}
trainer: {epochs: 20}
