# A second cell reads each sequence backwards, so outputs see the future.
_target_: seqexp.nn.blocks.Bidirectional
