# Chosen from the data and your overrides. It accepts every task's keys. See docs/data.md#tasks.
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
