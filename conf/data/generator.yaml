# Sequences that your function yields during training.
_target_: seqexp.data.sources.generator.Generator
train: null
valid: null
test: null
seed: 0
features: null
target: null
args: null
workers: null
buffer: 512
timeout: 60
fit_steps: 10000
fit_lanes: ${batching.size}
max_steps: 100000
classes: null
