# A table of texts, with labels in data.target.
defaults: [text, _self_]
target: []
valid_share: 0.1
test_share: 0.1
min_count: 2
