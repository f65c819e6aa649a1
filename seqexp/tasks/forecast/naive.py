"""The forecast that repeats the last season, on exactly the model's targets. A season of 1 gives the last value."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from seqexp.data.carry import Stateful
from seqexp.data.dataset import Sequence
from seqexp.data.encoding_kinds import ForecastEncoding
from seqexp.data.window import Window
from seqexp.tasks.forecast.backtest import Backtest
from seqexp.tasks.forecast.task import SeriesEncoding
from seqexp.training.feed import evaluation_batches


def naive_forecasts(
    sequences: list[Sequence], encoding: ForecastEncoding, season: int
) -> Iterator[tuple[Window, np.ndarray]]:
    """Each window, with the [N,outputs] standardised forecasts of its scored steps.

    For a missing value, the same step of an earlier season stands in; without one, the last value; or else 0.
    """
    series, lane = encoding.separated(sequences), encoding.lane
    assert lane.target_scale
    parts = [lane.target_scale.apply(encoding.target_values(one)) for one in series]
    heads_N, firsts_N = np.cumsum([0, *map(len, parts)]), np.array([one.first for one in series])
    seasonal_TK, last_TK = (np.concatenate([_filled(part, lag) for part in parts]) for lag in (season, 1))
    back_L = np.arange(encoding.horizon) % season + 1 - season
    for window, _ in evaluation_batches(series, encoding, Stateful(), window=1, size=64):
        if len(numbers := window.sequence[window.scored]):
            steps_N1, heads_N1 = (window.position[window.scored] - firsts_N[numbers])[:, None], heads_N[numbers, None]
            repeated_NLK = seasonal_TK[heads_N1 + np.maximum(steps_N1 + back_L, 0)]
            unknown_NLK = np.isnan(repeated_NLK) | (steps_N1 + back_L < 0)[..., None]
            forecasts_NLK = np.where(unknown_NLK, np.nan_to_num(last_TK[heads_N1 + steps_N1]), repeated_NLK)
            yield window, forecasts_NLK.reshape(len(numbers), -1)


def naive_backtest(sequences: list[Sequence], encoding: SeriesEncoding, season: int) -> Backtest:
    """The errors of those forecasts."""
    backtest = Backtest(encoding, sequences)
    for window, forecasts_NK in naive_forecasts(sequences, encoding, season):
        backtest.add(window, {0.5: forecasts_NK})
    return backtest


def _filled(values_TK: np.ndarray, lag: int) -> np.ndarray:
    """With each NaN replaced by the value `lag` steps before it."""
    if not (missing_TK := np.isnan(values_TK)).any():
        return values_TK
    rows_TK = np.where(missing_TK, -1, np.arange(len(values_TK))[:, None])
    for phase in range(min(lag, len(values_TK))):
        rows_TK[phase::lag] = np.maximum.accumulate(rows_TK[phase::lag], axis=0)
    return np.where(rows_TK < 0, np.nan, np.take_along_axis(values_TK, rows_TK, axis=0))
