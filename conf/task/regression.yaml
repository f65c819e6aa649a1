# Predict numbers: one set a sequence, or one a step.
_target_: seqexp.tasks.regression.Regression
scored: auto
