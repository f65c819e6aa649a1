# The .ts format of sktime and aeon, and the Monash archive's .tsf.
_target_: seqexp.data.sources.ts.Ts
train: null
valid: null
test: null
seed: 0
valid_share: 0.1
test_share: 0.1
valid_steps: null
test_steps: null
overlap: auto
features: null
target: null
encoding: null
dimensions: null
