# Chosen by the keys, the head and the data: see docs/data.md#tasks.
_target_: seqexp.tasks.auto.Auto
scored: auto
horizon: null
season: auto
context: null
scale: null
transform: null
channels: null
mase_season: null
simulated: null
full_test: null
new_series: null
bounds: null
