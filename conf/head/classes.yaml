# One of several classes.
_target_: seqexp.nn.heads.Classes
weights: auto
smoothing: 0.0
