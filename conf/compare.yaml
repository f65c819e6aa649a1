defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

sweep: null
runs: null
metric: null
baseline: null
tune: null
x: null
