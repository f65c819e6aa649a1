"""Forecasts: the recipe's task and model parts, and what it shares with `next_step`."""
