"""The typed config: composing it with Hydra, reading overrides, and building parts from `_target_`."""
