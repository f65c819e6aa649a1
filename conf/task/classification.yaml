# Predict a class: one a sequence, or one a step.
_target_: seqexp.data.tasks.Classification
horizon: 1
scored: auto
season: auto
context: null
scale: global
transform: none
channels: together
