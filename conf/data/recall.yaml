# A cue at the first step, to be named at every later one.
defaults: [synthetic, _self_]
kind: recall
sequences: 1000
test_share: 0.3
min_length: 40
max_length: 60
