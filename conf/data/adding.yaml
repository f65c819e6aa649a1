# Add two marked numbers.
defaults: [synthetic, _self_]
kind: adding
sequences: 10000
min_length: 48
max_length: 64
