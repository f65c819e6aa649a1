# Grids and searches.
_target_: hydra_plugins.seqexp_sweeper.SeqexpSweeper
params: null
max_batch_size: null
