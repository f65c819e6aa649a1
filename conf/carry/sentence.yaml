# Reset before each sentence too.
_target_: seqexp.data.carry.Sentence
initial: zeros
burn_in: 0
