# @package _global_
# Any cell or hybrid on the characters of a text, at 300,000 weights and 2 million targets: add data.train=FILE.
defaults:
  - override /data: characters
  - override /cell: gated_delta
  - override /block: residual
  - override /optim: adamw

batching: {size: 16, window: 64}
block: {mlp: 2.0, norm: rms, gated: true}
model: {parameters: 300000, layers: 2}
optim: {lr: 0.005, clip: 1.0, weight_decay: 0.1, warmup: 0.05, normalize: targets}
trainer: {epochs: 1000, max_targets: 2000000, validations: 4, precision: float32, eval_lanes: 16}
tracking: {figures: false}
