# The LSTM, the cells with a window form and a hybrid, on the text of data.train, with three seeds.
tune: optim.lr
space:
  +exp: layers
  model.cells: [[lstm], [gated_delta], [mamba2], [gla], [mlstm], [rg_lru], [attention], [gated_delta, attention]]
  optim.lr: 0.0025, 0.005, 0.01
  seed: 0, 1, 2
