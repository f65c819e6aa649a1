# Also reset at every window.
_target_: seqexp.data.carry.Stateless
initial: zeros
burn_in: 0
