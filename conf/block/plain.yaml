# The cell alone.
_target_: seqexp.nn.blocks.Plain
