# The GRU that resets the state before its product.
_target_: seqexp.nn.cells.GRU
convolution: 0
