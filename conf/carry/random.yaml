# Also reset at random windows during training.
_target_: seqexp.data.carry.Random
initial: zeros
burn_in: 0
probability: 0.1
