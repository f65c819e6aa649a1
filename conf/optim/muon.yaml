# Muon for the layers' matrices, and AdamW for the rest.
defaults: [adamw, _self_]
_target_: seqexp.training.optim.Muon
momentum: 0.95
iterations: 5
