defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null
format: onnx
# null is a folder in Hydra's output folder.
output: null
# For format=ascend. null keeps the run's own.
gate_order: null
# For format=ascend: also write so many windows of the training data, and a script that trains on them.
train_steps: null
