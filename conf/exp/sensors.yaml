# @package _global_
# Forecast the next hour of a made-up sensor log. seqexp.examples.sensors writes it to a file.
defaults:
  - override /data: sensors

model: {hidden: 48}
optim: {lr: 0.01}
trainer: {epochs: 30}
