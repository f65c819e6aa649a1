# @package _global_
# A test of memory: repeat the first letters after a delay.
defaults:
  - override /data: copy
  - override /batching: lockstep

batching:
  size: 32
  window: ${oc.select:data.max_length,32} # whole sequences, until you choose a window
model: {hidden: 64}
optim: {lr: 0.01, normalize: targets}
trainer: {epochs: 6}
