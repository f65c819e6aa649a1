# A pre-norm residual block.
_target_: seqexp.nn.blocks.Residual
mlp: null
norm: layer
gated: false
