# A live simulation of springs.
defaults:
  - generator
  - _self_
  - override /task@_global_.task: next_step
train: seqexp.examples.springs:sequences
valid: seqexp.examples.springs:sequences
test: seqexp.examples.springs:sequences
target: f0
