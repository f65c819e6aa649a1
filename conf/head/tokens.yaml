# The next token.
_target_: seqexp.nn.heads.Tokens
