# Predict the next task.horizon steps.
_target_: seqexp.data.tasks.Forecast
horizon: 1
scored: auto
