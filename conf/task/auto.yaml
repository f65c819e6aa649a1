# Chosen by the data: see docs/data.md#tasks.
_target_: seqexp.data.tasks.Auto
horizon: 1
scored: auto
season: auto
context: null
scale: global
transform: none
channels: together
