# @package _global_
# The Penn Treebank's lowest perplexity here, in under two hours of one core.
defaults: [ptb_best, override /block: skip, _self_]

model: {cells: [mogrifier, attention], layers: 2, dropout: 0.35, embedding_dropout: 0.1}
cells:
  mogrifier: {rounds: 3}
  attention: {heads: 1, span: 256, key_size: 64, project_values: false, recency: true}
optim: {lr: 0.005, weight_decay: 0.11, cooldown: 0.3, average: 0.9993}
trainer: {epochs: 22, validations: 11}
