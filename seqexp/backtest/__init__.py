"""Forecasts from chosen cutoffs, ours and anyone's, scored against what happened."""
