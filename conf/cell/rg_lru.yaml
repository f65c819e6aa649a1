# Griffin's gated linear recurrent unit. Use with block=residual.
_target_: seqexp.nn.cells.RGLRU
convolution: 4
heads: 4
