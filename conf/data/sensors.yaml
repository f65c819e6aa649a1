# A made-up log of 12 pumps over 60 days, as a table.
defaults:
  - table
  - _self_
  - override /task@_global_.task: next_step
_target_: seqexp.examples.sensors.Sensors
id: machine
time: ts
interval: 1h
max_gap: 12h
