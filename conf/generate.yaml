defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null
input: null
output: null
length: 100
prompt: ""
temperature: 1.0
top_k: null
seed: 0
