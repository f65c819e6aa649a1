defaults:
  - command
  - _self_
  - carry: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null
split: test
arithmetic: float32
adapt: null
cutoffs: null
refit: auto
forecasts: null
by: null
history: auto

data:
  train: null
  valid: null
  labels: null
  valid_labels: null
  test: null
  test_labels: null
  min_length: null
  max_length: null
batching:
  size: null
  window: null
trainer:
  eval_lanes: null
