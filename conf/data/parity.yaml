# Say whether the count of ones is even or odd.
defaults: [synthetic, _self_]
kind: parity
sequences: 10000
min_length: 2
max_length: 10
