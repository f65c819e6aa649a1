# contiguous for one sequence, lockstep for a generator or a bidirectional block, and otherwise packed unless it wastes steps.
_target_: seqexp.data.batching.auto.Auto
size: 32
window: null
shuffle: true
stride: null
jitter: 0.0
max_padding: 0.1
