# A lane starts its next sequence immediately.
_target_: seqexp.data.batching.options.Packed
size: 32
window: 32
shuffle: true
stride: null
jitter: 0.0
