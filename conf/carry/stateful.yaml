# Reset only where a sequence starts.
_target_: seqexp.data.carry.Stateful
initial: zeros
burn_in: 0
