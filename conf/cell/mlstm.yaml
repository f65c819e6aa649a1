# The LSTM with a matrix for each head (Beck et al., 2024). Give it block=residual.
_target_: seqexp.nn.cells.MLSTM
convolution: 0
heads: 4
