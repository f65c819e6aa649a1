# @package _global_
# A test of memory: add two marked numbers, one from each half of the sequence.
defaults:
  - override /data: adding
  - override /batching: lockstep

batching:
  size: 32
  window: ${oc.select:data.max_length,32} # whole sequences, until you choose a window
model: {hidden: 32}
optim: {lr: 0.01, normalize: targets}
trainer: {epochs: 4}
