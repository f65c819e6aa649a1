# Predict the next task.horizon steps.
_target_: seqexp.data.tasks.Forecast
horizon: 1
scored: auto
season: auto
context: null
scale: global
transform: none
channels: together
