# State tracking by composing permutations.
defaults: [synthetic, _self_]
kind: permutations
sequences: 10000
valid_share: 0.05
test_share: 0.05
min_length: ${.max_length}
max_length: 32
test_length: 128
items: 3
