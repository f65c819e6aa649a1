# Predict each word's tag.
_target_: seqexp.tasks.language.tagging.Tagging
