# Predict the next word or character.
_target_: seqexp.tasks.language.task.NextToken
