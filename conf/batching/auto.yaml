# contiguous for one sequence, packed for several, lockstep for a generator or a bidirectional block.
_target_: seqexp.data.batching.options.Auto
size: 32
window: 32
shuffle: true
stride: null
jitter: 0.0
