# One number per target.
_target_: seqexp.nn.heads.Point
loss: mse
