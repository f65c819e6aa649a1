# @package _global_
# The Penn Treebank's lowest perplexity here, in an hour and a half of one core.
defaults: [ptb_best, override /cell: record/mogrifier, _self_]

model: {dropout: 0.35, embedding_dropout: 0.1}
optim: {lr: 0.005, weight_decay: 0.11, cooldown: 0.3, average: 0.9993}
trainer: {epochs: 22}
