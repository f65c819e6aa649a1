# @package _global_
# Forecast with prediction intervals. It also sets model and training defaults. See docs/forecasts.md.
defaults:
  - override /batching: even

task:
  _target_: seqexp.tasks.forecast.task.Forecast
  horizon: 1
  season: auto
  context: auto
  scale: rolling
  transform: auto
  channels: apart
  mase_season: auto
  simulated: auto
  full_test: true
  new_series: true
  bounds: auto
model: {hidden: 128, dropout: 0.2}
batching: {size: 32, window: 24}
# Small data stops early, while the learning rate is still level: the average stands in for its decay.
optim:
  lr: 0.003
  clip: 1.0
  weight_decay: 0.5
  total_steps: ${trainer.max_steps}
  average: 0.99
  normalize: targets
trainer: {epochs: auto, max_steps: 3000, validations: auto, patience: 3, refit: auto}
