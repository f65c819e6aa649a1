# The LSTM.
_target_: seqexp.nn.cells.LSTM
forget_bias: 0.0
convolution: 0
