# One of several classes.
_target_: seqexp.nn.heads.Classes
weights: null
smoothing: 0.0
