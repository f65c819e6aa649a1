# Chosen from the data to keep padding low. See docs/carry.md#batching.
_target_: seqexp.data.batching.auto.Auto
size: 32
window: null
shuffle: true
stride: null
jitter: 0.0
max_padding: 0.1
