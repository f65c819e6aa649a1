# Repeat letters after a delay.
defaults: [synthetic, _self_]
kind: copy
sequences: 10000
min_length: 20
max_length: 30
cues: 8
