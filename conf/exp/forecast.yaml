# @package _global_
# Forecast your own series, with intervals. It needs the columns and task.horizon: see docs/forecasts.md.
defaults:
  - override /data: table
  - override /task: forecast
