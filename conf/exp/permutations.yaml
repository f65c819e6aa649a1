# @package _global_
# A test of state tracking, for any cell: follow a row of things through a permutation at each step.
defaults:
  - override /data: permutations
  - override /batching: lockstep
  - override /block: residual

batching:
  size: 32
  window: ${oc.select:data.max_length,32} # whole sequences, until you choose a window
model: {hidden: 64, layers: 2, embedding: 64}
optim: {lr: 0.005, clip: 1.0, weight_decay: 0.1, warmup: 0.05, normalize: targets}
trainer: {epochs: 3}
