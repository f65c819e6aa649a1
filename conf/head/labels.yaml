# Several yes-or-no labels.
_target_: seqexp.nn.heads.Labels
weights: auto
smoothing: 0.0
