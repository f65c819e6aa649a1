# @package _global_
# A test of memory: say whether the count of ones is even or odd.
defaults:
  - override /data: parity
  - override /batching: lockstep

batching:
  size: 32
  window: ${oc.select:data.max_length,32} # whole sequences, until you choose a window
model: {hidden: 32, init_scale: 0.5} # from smaller weights it may never find the rule
optim: {lr: 0.01, normalize: targets}
trainer: {epochs: 3}
