# The tables that scripts/prepare_turbofan.py makes of NASA's simulated engines.
defaults: [table, _self_]
id: engine
time: cycle
target: rul
