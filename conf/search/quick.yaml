# A minute: the rate, the cell and the dropout of a small forecaster.
trials: 12
space:
  +exp: regimes
  tracking.figures: false
  optim.lr: tag(log, interval(0.0003, 0.1))
  cell: gru, lstm
  model.dropout: interval(0, 0.3)
