"""Runs, metrics and artifacts: the only code that talks to the store."""
