# One number for each target.
_target_: seqexp.nn.heads.Point
loss: mse
