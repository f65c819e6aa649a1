# Gated linear attention, with a decay for each channel (Yang et al., 2024). Give it block=residual.
_target_: seqexp.nn.cells.GLA
convolution: 0
heads: 4
