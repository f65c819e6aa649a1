# Say whether the number of ones is odd.
defaults: [synthetic, _self_]
kind: parity
sequences: 10000
min_length: 2
max_length: 10
