# Add two marked numbers, one from each half of the sequence.
defaults: [synthetic, _self_]
kind: adding
sequences: 10000
min_length: 48
max_length: 64
