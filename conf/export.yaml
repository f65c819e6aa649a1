defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null
format: onnx
output: null
gate_order: null
train_steps: null
