# Chosen from the task and your overrides. Setting head.loss or head.quantiles selects that head.
_target_: seqexp.nn.heads.Auto
loss: null
quantiles: null
weights: auto
smoothing: 0.0
