"""The forecast that repeats the last season, on exactly the model's targets. A season of 1 gives the last value."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.window import Window
from seqexp.tasks.numbers import NumberTask, rmse


def naive_forecasts(task: NumberTask, sequences: list[Sequence], season: int) -> Iterator[tuple[Window, np.ndarray]]:
    """Each window, with the [N,outputs] standardised forecasts of its scored steps.

    For a missing value, the same step of an earlier season stands in; without one, the last value; or else 0.
    """
    series, lane = task.per_lane(sequences), task.lane_encoding
    parts = [lane.target_scale.apply(task.target_values(sequence)) for sequence in series]
    offsets_N, firsts_N = np.cumsum([0, *map(len, parts)]), np.array([sequence.first for sequence in series])
    seasonal_TK = np.concatenate([_filled(part, season) for part in parts])
    last_TK = np.concatenate([_filled(part, 1) for part in parts])
    back_L = np.arange(lane.horizon) % season + 1 - season
    for window in task.scoring_windows(series):
        numbers = window.sequence[window.scored]
        if not len(numbers):
            continue
        steps_N1, offsets_N1 = (window.position[window.scored] - firsts_N[numbers])[:, None], offsets_N[numbers, None]
        repeated_NLK = seasonal_TK[offsets_N1 + np.maximum(steps_N1 + back_L, 0)]
        unknown_NLK = np.isnan(repeated_NLK) | (steps_N1 + back_L < 0)[..., None]
        forecasts_NLK = np.where(unknown_NLK, np.nan_to_num(last_TK[offsets_N1 + steps_N1]), repeated_NLK)
        yield window, forecasts_NLK.reshape(len(numbers), -1)


def naive_at(task: NumberTask, sequence: Sequence, origins: np.ndarray, season: int) -> np.ndarray:
    """[S,L,K]: those forecasts from some steps of one sequence, in the data's units."""
    values_TK = task.target_values(sequence).astype(float)
    steps_SL = origins[:, None] + np.arange(task.encoding.horizon) % season + 1 - season
    repeated_SLK = _filled(values_TK, season)[np.maximum(steps_SL, 0)]
    unknown_SLK = np.isnan(repeated_SLK) | (steps_SL < 0)[..., None]
    return np.where(unknown_SLK, np.nan_to_num(_filled(values_TK, 1)[origins, None]), repeated_SLK)


def naive_rmse(task: NumberTask, sequences: list[Sequence], season: int) -> float | None:
    """The error of those forecasts, in the data's units."""
    lane = task.lane_encoding
    units = np.tile(lane.target_scale.deviation, lane.horizon)
    forecasts = naive_forecasts(task, sequences, season)
    return rmse((rows - window.scored_targets) * units for window, rows in forecasts)


def _filled(values_TK: np.ndarray, lag: int) -> np.ndarray:
    """With each NaN replaced by the value `lag` steps before it."""
    if not (missing_TK := np.isnan(values_TK)).any():
        return values_TK
    rows_TK = np.where(missing_TK, -1, np.arange(len(values_TK))[:, None])
    for phase in range(min(lag, len(values_TK))):
        rows_TK[phase::lag] = np.maximum.accumulate(rows_TK[phase::lag], axis=0)
    return np.where(rows_TK < 0, np.nan, np.take_along_axis(values_TK, rows_TK, axis=0))
