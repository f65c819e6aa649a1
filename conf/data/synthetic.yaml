# Generated sequences with known answers.
defaults: [npy, _self_]
_target_: seqexp.data.sources.synthetic.Synthetic
kind: regimes
sequences: 600
min_length: 60
max_length: 140
test_length: null
noise: 0.1
cues: 4
items: 3
