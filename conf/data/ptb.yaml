# The Penn Treebank.
defaults: [text, _self_]
_target_: seqexp.data.sources.ptb.PennTreebank
level: word
lines: null
