# Dense or ragged arrays, in .npy or .npz files.
_target_: seqexp.data.sources.npy.Npy
train: null
valid: null
test: null
seed: 0
valid_share: 0.1
test_share: 0.1
features: null
target: null
labels: null
valid_labels: null
test_labels: null
