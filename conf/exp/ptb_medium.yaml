# @package _global_
# The tutorial's medium model: many hours on a CPU.
defaults: [ptb, _self_]

batching: {window: 35}
model: {hidden: 650, init_scale: 0.05, dropout: 0.5}
optim: {decay: 0.8, flat_epochs: 6}
trainer: {epochs: 39}
