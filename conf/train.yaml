defaults:
  - command
  - _self_
  - batching: auto
  - carry: stateful
  - cell: gru
  - block: plain
  - head: auto
  - optim: adamw
  # A group can choose the option of any above it: a task's recipe its batching, and a source its task.
  - task: auto
  - data: ptb
  - override hydra/sweeper: seqexp
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
resume: null
rerun: null
edited: false
replay: true
init_from: null
cells: null

model:
  hidden: 64
  layers: 1
  cells: null
  embedding: null
  vectors: null
  pooling: auto
  parameters: null
  final_norm: auto
  final_gain: 1.0
  tied: false
  init_scale: null
  init_bias: auto
  dropout: 0.0
  dropout_mask: step
  embedding_dropout: 0.0
  recurrent_dropout: 0.0
  activation_penalty: 0.0
  slowness_penalty: 0.0
  sampled_words: null

trainer:
  epochs: 10
  max_steps: null
  max_targets: null
  accumulate: 1
  validate_steps: null
  validations: null
  patience: null
  checkpoint_steps: null
  checkpoint_minutes: 5
  precision: auto
  scan: auto
  workers: 1
  eval_lanes: 1
  objective: null
  score_repeats: false
  refit: false

# For -m alone. +search=NAME fills it from conf/search/.
search:
  trials: null
  minutes: null
  sampler: tpe
  seed: 0
  startup: 5
  prune: true
  prune_after: 2
  keep: 0.25
  space: null
  tune: null
