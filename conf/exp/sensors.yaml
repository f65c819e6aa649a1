# @package _global_
# Forecast the next hour of a made-up sensor log. scripts/make_sensors.py writes the same table to a file.
defaults:
  - override /data: sensors

model: {hidden: 48}
optim: {lr: 0.01}
trainer: {epochs: 30}
