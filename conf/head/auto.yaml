# The head that suits the task, with whichever of these keys it has.
_target_: seqexp.nn.heads.Auto
loss: null
quantiles: null
weights: auto
smoothing: 0.0
