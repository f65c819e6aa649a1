# @package _global_
# A test of recall, for any cell: name the value that followed each of 8 keys.
defaults:
  - override /data: mqar
  - override /batching: lockstep
  - override /block: residual
  - override /optim: muon # in as many updates, AdamW leaves gated_delta short of the answer

batching:
  size: 32
  window: ${oc.select:data.max_length,32} # whole sequences, until you choose a window
cell: {convolution: 4} # so that a value's step sees its key
model: {hidden: 64, layers: 2, embedding: 64}
optim: {lr: 0.005, clip: 1.0, weight_decay: 0.1, warmup: 0.05, normalize: targets}
trainer: {epochs: 3}
