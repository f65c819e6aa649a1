# Language modelling.
_target_: seqexp.tasks.language.task.NextToken
