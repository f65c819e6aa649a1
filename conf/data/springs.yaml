# A live simulation of springs.
defaults: [generator, _self_]
train: seqexp.examples.springs:sequences
valid: seqexp.examples.springs:sequences
test: seqexp.examples.springs:sequences
target: f0
