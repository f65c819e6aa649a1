# Predict numbers per sequence or per step.
_target_: seqexp.tasks.regression.Regression
scored: auto
