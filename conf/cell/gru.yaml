# The original GRU. See docs/models.md#cells.
_target_: seqexp.nn.cells.GRU
convolution: 0
