# Recall the letter paired with a key.
defaults: [synthetic, _self_]
kind: associative
sequences: 20000
min_length: 10
max_length: 20
cues: 8
