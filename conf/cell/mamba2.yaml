# Mamba-2: a matrix for each head, with a decay for each head (Dao and Gu, 2024). Give it block=residual.
_target_: seqexp.nn.cells.Mamba2
convolution: 4
heads: 4
