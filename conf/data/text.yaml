# Your own text, as words or characters.
_target_: seqexp.data.sources.text.Text
train: null
valid: null
test: null
seed: 0
valid_share: 0.05
test_share: 0.05
level: word
min_count: 1
max_vocabulary: null
encoding: null
