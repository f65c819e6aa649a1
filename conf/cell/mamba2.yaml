# Mamba-2. Use with block=residual.
_target_: seqexp.nn.cells.Mamba2
convolution: 4
heads: 4
