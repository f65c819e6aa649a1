# Sequences start together and are padded to the longest.
_target_: seqexp.data.batching.options.Lockstep
size: 32
window: 32
shuffle: true
stride: null
jitter: 0.0
