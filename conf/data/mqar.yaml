# Multi-query associative recall.
defaults: [synthetic, _self_]
kind: mqar
sequences: 25000
valid_share: 0.02
test_share: 0.04
min_length: ${.max_length}
max_length: 64
cues: 256
items: 8
