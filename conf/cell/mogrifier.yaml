# The Mogrifier LSTM.
_target_: seqexp.nn.cells.Mogrifier
forget_bias: 0.0
rounds: 5
convolution: 0
