# Gated DeltaNet. Use with block=residual.
_target_: seqexp.nn.cells.GatedDelta
convolution: 4
heads: 4
