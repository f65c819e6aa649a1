"""The step, schedules, checkpoints, and the loop. It knows no MLflow."""
