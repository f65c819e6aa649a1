defaults:
  - command
  - _self_
  - carry: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null
split: test

# null keeps the run's own.
data:
  test: null
  test_labels: null
batching:
  size: null
  window: null
trainer:
  eval_lanes: null
