# Yes or no, for each target.
_target_: seqexp.nn.heads.Labels
weights: auto
smoothing: 0.0
