# Springs of unequal length, in a file that it writes unless it is given one.
defaults: [npy, _self_]
_target_: seqexp.examples.ragged.Ragged
target: f0
