# Gated linear attention. Use with block=residual.
_target_: seqexp.nn.cells.GLA
convolution: 0
heads: 4
