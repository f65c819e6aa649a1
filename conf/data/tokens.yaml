# Token ids in a .bin, .npy or .npz file.
_target_: seqexp.data.sources.tokens.Tokens
train: null
valid: null
test: null
seed: 0
valid_share: 0.05
test_share: 0.05
max_held_out: 250000
padding: auto
dtype: auto
tokenizer: null
max_vocabulary: null
