# Hours: the rate, the regularisation and the size of a model of the Penn Treebank.
trials: 30
prune_after: 3
space:
  +exp: ptb_fast
  trainer.epochs: 4
  trainer.validate_steps: 400
  cell: lstm, gru
  model.hidden: 192, 256, 384
  model.dropout: interval(0.05, 0.45)
  optim.lr: tag(log, interval(0.002, 0.02))
  optim.weight_decay: tag(log, interval(0.01, 0.3))
