# Reset the state only at the start of a sequence.
_target_: seqexp.data.carry.Stateful
initial: zeros
burn_in: 0
