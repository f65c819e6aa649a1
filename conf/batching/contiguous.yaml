# One long sequence is cut into one part per lane.
_target_: seqexp.data.batching.options.Contiguous
size: 32
window: 32
shuffle: true
stride: null
jitter: 0.0
