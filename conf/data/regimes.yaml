# Three kinds of wave, labelled for analyze.
defaults:
  - synthetic
  - _self_
  - override /task@_global_.task: next_step
target: f0
