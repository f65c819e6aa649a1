defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null
input: null
split: auto
sample: null
clusters: auto
pool: null
gates: null
layer: null
lags: null
seed: 0
