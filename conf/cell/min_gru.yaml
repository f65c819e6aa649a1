# A GRU whose gate depends only on the input.
_target_: seqexp.nn.cells.MinGRU
convolution: 0
