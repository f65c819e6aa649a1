# Tagged sentences in CoNLL format.
_target_: seqexp.data.sources.labelled.conll.Conll
train: null
valid: null
test: null
seed: 0
valid_share: 0.1
test_share: 0.1
column: auto
target: null
level: auto
tokenizer: null
min_count: 2
max_vocabulary: null
encoding: null
