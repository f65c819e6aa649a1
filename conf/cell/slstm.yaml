# The LSTM with an exponential input gate (Beck et al., 2024).
_target_: seqexp.nn.cells.SLSTM
convolution: 0
