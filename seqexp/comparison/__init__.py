"""Rank runs: their groups, confidence intervals, tables, figures and the report."""
