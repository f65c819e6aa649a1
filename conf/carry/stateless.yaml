# Reset at each window too.
_target_: seqexp.data.carry.Stateless
initial: zeros
burn_in: 0
