# The GRU whose gate reads only the input (Feng et al., 2024).
_target_: seqexp.nn.cells.MinGRU
convolution: 0
