# In training, reset a lane at a window's start by chance.
_target_: seqexp.data.carry.Random
initial: zeros
burn_in: 0
probability: 0.1
