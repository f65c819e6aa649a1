# Griffin's real-gated linear recurrent unit (De et al., 2024). Give it block=residual.
_target_: seqexp.nn.cells.RGLRU
convolution: 4
heads: 4
