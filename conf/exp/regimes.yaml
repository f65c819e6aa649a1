# @package _global_
# Forecast three kinds of wave without their labels, and then cluster them with analyze.
defaults:
  - override /data: regimes

model: {hidden: 32}
optim: {lr: 0.01}
trainer: {epochs: 10}
