# data=npy, on a file of springs that it writes unless it is given one.
defaults: [npy, _self_]
_target_: seqexp.examples.ragged.Ragged
target: f0
