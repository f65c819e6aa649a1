# xLSTM's matrix-memory cell. Use with block=residual.
_target_: seqexp.nn.cells.MLSTM
convolution: 0
heads: 4
