# The LSTM whose input and state first gate each other (Melis et al., 2020).
_target_: seqexp.nn.cells.Mogrifier
forget_bias: 0.0
rounds: 5
convolution: 0
