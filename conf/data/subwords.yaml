# Your own text, as sub-words that are learned from it.
defaults: [text, _self_]
level: bpe
