# @package _global_
# The Penn Treebank to the perplexity of the tutorial's large model, in the time of its small one.
defaults: [ptb_fast, _self_]

model:
  hidden: 400
  sampled_words: 2000
  dropout: 0.3
  dropout_mask: window
  embedding_dropout: 0.08
  recurrent_dropout: 0.3
  activation_penalty: 1.0
  slowness_penalty: 1.0
optim: {lr: 0.006, weight_decay: 0.12, warmup: 0.005, cooldown: 0.8}
trainer: {epochs: 14}
