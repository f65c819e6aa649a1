# @package _global_
# The tutorial's large model: days on a CPU.
defaults: [ptb, _self_]

batching: {window: 35}
model: {hidden: 1500, init_scale: 0.04, dropout: 0.65}
optim: {clip: 10.0, decay: 0.8695652173913044, flat_epochs: 14}  # 1/1.15
trainer: {epochs: 55}
