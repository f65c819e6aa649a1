# A synthetic log of 12 pumps.
defaults:
  - table
  - _self_
  - override /task@_global_.task: next_step
_target_: seqexp.examples.sensors.Sensors
id: machine
time: ts
interval: 1h
max_gap: 12h
