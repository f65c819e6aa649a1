# Gated DeltaNet: a matrix for each head, written by the delta rule (Yang et al., 2025). Give it block=residual.
_target_: seqexp.nn.cells.GatedDelta
convolution: 4
heads: 4
