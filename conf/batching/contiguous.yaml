# One long sequence, cut into a run for each lane.
_target_: seqexp.data.batching.options.Contiguous
size: 32
window: 32
shuffle: true
stride: null
jitter: 0.0
