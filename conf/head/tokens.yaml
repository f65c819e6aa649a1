# The next word or character.
_target_: seqexp.nn.heads.Tokens
