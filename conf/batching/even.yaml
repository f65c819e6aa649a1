# All sequences end to end, cut into a run for each lane.
_target_: seqexp.data.batching.options.Even
size: 32
window: 32
shuffle: true
stride: null
jitter: 0.0
