# Your own text, as BPE tokens.
defaults: [text, _self_]
level: bpe
