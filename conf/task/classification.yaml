# Predict a class: one a sequence, or one a step.
_target_: seqexp.tasks.classification.Classification
scored: auto
