# @package _global_
# Remember a cue over several windows: it needs carry=stateful.
defaults:
  - override /data: recall

batching: {size: 32, window: 10}
model: {hidden: 32}
optim: {lr: 0.01}
trainer: {epochs: 5}
