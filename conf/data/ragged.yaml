# Springs of unequal length, in a file that it writes unless it is given one.
defaults:
  - npy
  - _self_
  - override /task@_global_.task: next_step
_target_: seqexp.examples.ragged.Ragged
target: f0
