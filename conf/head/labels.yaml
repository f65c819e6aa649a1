# Yes or no, for each target.
_target_: seqexp.nn.heads.Labels
weights: null
smoothing: 0.0
