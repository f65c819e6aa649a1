# A norm, the cell and a projection, added to the block's input.
_target_: seqexp.nn.blocks.Residual
mlp: 0.0
