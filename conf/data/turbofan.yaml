# NASA's simulated engines, from scripts/prepare_turbofan.py.
defaults:
  - table
  - _self_
  - override /task@_global_.task: regression
id: engine
time: cycle
target: rul
# Every column, and the cycle too: an engine's age says much about its remaining life.
features: [
  cycle, setting1, setting2, setting3, sensor1, sensor2, sensor3, sensor4, sensor5, sensor6, sensor7, sensor8, sensor9,
  sensor10, sensor11, sensor12, sensor13, sensor14, sensor15, sensor16, sensor17, sensor18, sensor19, sensor20, sensor21
]
