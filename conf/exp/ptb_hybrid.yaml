# @package _global_
# The Penn Treebank in a few minutes, with one attention head over the last 256 words on top of +exp=ptb_fast's LSTM.
defaults: [ptb_fast, override /block: skip, _self_]

model: {cells: [lstm, attention], layers: 2, final_norm: rms, final_gain: 0.3}
cells:
  attention: {heads: 1, span: 256, key_size: 64, project_values: false, recency: true}
