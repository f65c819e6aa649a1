# All sequences are concatenated, then cut into one part per lane.
_target_: seqexp.data.batching.options.Even
size: 32
window: 32
shuffle: true
stride: null
jitter: 0.0
