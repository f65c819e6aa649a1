# An LSTM with an exponential input gate.
_target_: seqexp.nn.cells.SLSTM
convolution: 0
