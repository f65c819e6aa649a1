# An LSTM with layer normalisation.
_target_: seqexp.nn.cells.LayerNormLSTM
forget_bias: 0.0
convolution: 0
