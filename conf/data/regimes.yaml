# Waves of three kinds, to be forecast. Their labels are kept for analyze.
defaults:
  - synthetic
  - _self_
  - override /task@_global_.task: next_step
target: f0
