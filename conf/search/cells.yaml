# Half an hour of two cores: every cell without heads, at one size, each at its own best rate, with three seeds.
tune: optim.lr
space:
  +exp: cells
  cell: gru, lstm, dynamic_gru_v2, layer_norm_lstm, mogrifier, min_gru, slstm, lru
  optim.lr: 0.005, 0.01, 0.02
  seed: 0, 1, 2
