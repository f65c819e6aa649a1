# Predict a class per sequence or per step.
_target_: seqexp.tasks.classification.Classification
scored: auto
