# Plain stochastic gradient descent.
_target_: seqexp.training.optim.SGD
lr: 1.0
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
groups: null
frozen: null
