defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

port: null

# It writes no result, and so needs no folder.
hydra:
  run:
    dir: .
