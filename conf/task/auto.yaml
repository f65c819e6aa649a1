# Settled once the data is read.
_target_: seqexp.data.tasks.Auto
horizon: 1
scored: auto
season: auto
context: null
scale: global
transform: none
channels: together
