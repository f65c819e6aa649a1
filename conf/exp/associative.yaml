# @package _global_
# A test of memory: name the letter that came with a key.
defaults:
  - override /data: associative
  - override /batching: lockstep

batching:
  size: 32
  window: ${oc.select:data.max_length,32} # whole sequences, until you choose a window
model: {hidden: 64}
optim: {lr: 0.01, normalize: targets}
trainer: {epochs: 6}
