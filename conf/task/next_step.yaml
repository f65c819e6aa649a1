# Predict the next task.horizon steps from the cell's state alone: for studying cells, carry policies and gates.
_target_: seqexp.tasks.next_step.NextStep
horizon: 1
season: auto
