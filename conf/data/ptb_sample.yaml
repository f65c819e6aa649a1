# The first lines of each split of the Penn Treebank.
defaults: [ptb, _self_]
lines: 300
