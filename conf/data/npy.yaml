# Dense or ragged arrays, in .npy or .npz files.
_target_: seqexp.data.sources.npy.Npy
train: null
valid: null
test: null
seed: 0
valid_share: 0.1
test_share: 0.1
valid_steps: null
test_steps: null
overlap: auto
axes: null
features: null
target: null
labels: null
valid_labels: null
test_labels: null
