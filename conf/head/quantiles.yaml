# Quantiles of each target. The median is the prediction.
_target_: seqexp.nn.heads.Quantiles
quantiles: [0.1, 0.5, 0.9]
