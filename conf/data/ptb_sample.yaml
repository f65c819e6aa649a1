# A small sample of the Penn Treebank.
defaults: [ptb, _self_]
lines: 300
