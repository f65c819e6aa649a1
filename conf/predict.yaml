defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null
input: null
output: null
origins: all
history: auto
per: step
surprises: 10
cold_steps: 3
