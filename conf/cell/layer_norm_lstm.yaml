# The LSTM with layer normalisation (Ba et al., 2016).
_target_: seqexp.nn.cells.LayerNormLSTM
forget_bias: 0.0
convolution: 0
