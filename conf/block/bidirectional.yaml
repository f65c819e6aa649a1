# A forward and a backward cell. Outputs see future steps.
_target_: seqexp.nn.blocks.Bidirectional
