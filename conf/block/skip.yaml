# Each later layer also reads the model's inputs, and adds its output to the first layer's.
_target_: seqexp.nn.blocks.Skip
