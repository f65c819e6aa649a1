# Also reset before each sentence.
_target_: seqexp.data.carry.Sentence
initial: zeros
burn_in: 0
