# Grids and searches.
_target_: hydra_plugins.seqexp_sweeper.SeqexpSweeper
