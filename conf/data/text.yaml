# A text file or a corpus of documents.
_target_: seqexp.data.sources.text.Text
train: null
valid: null
test: null
seed: 0
valid_share: 0.05
test_share: 0.05
max_held_out: 1000000
level: auto
tokenizer: null
min_count: 1
max_vocabulary: null
column: auto
target: null
format: auto
separator: null
encoding: null
