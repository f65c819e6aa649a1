# Predict the next word or character.
_target_: seqexp.data.tasks.NextToken
horizon: 1
scored: auto
season: auto
context: null
scale: global
transform: none
channels: together
