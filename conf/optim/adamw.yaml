# Adam, with weight decay apart from the gradient.
_target_: seqexp.training.optim.AdamW
lr: 0.005
clip: 5.0
weight_decay: 0.0
schedule: linear
total_steps: null
warmup: 0.0
cooldown: 0.7
decay: 0.5
flat_epochs: 4
patience: 0
average: 0.0
normalize: lanes
beta1: 0.9
beta2: 0.999
epsilon: 1.0e-8
