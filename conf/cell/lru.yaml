# The linear recurrent unit. Use with block=residual block.mlp=2.
_target_: seqexp.nn.cells.LRU
min_radius: 0.0
max_radius: 1.0
max_phase: 6.283
convolution: 0
