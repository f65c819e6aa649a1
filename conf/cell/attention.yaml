# Causal softmax attention with rotary positions, across windows. Give it block=residual.
_target_: seqexp.nn.cells.Attention
convolution: 0
heads: 4
span: 128
key_size: null
project_values: true
recency: false
