# Simulated springs of unequal length.
defaults:
  - npy
  - _self_
  - override /task@_global_.task: next_step
_target_: seqexp.examples.ragged.Ragged
target: f0
