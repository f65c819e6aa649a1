# Predict numbers: one set a sequence, or one a step.
_target_: seqexp.data.tasks.Regression
horizon: 1
scored: auto
season: auto
context: null
scale: global
transform: none
channels: together
