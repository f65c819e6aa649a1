# Predict ahead from the recurrent state alone, for studying cells and gates.
_target_: seqexp.tasks.next_step.NextStep
horizon: 1
season: auto
