# A norm, the cell and a projection, added to the block's input.
_target_: seqexp.nn.blocks.Residual
mlp: null
norm: layer
gated: false
