# Remember a cue from the first step.
defaults: [synthetic, _self_]
kind: recall
sequences: 1000
test_share: 0.3
min_length: 40
max_length: 60
