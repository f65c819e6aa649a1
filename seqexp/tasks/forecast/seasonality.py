"""What `auto` chooses for a forecaster, from the training series alone: the season, the context and a logarithm."""

from __future__ import annotations

import numpy as np

from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.time.clock import Clock

LONGEST_CONTEXT = 512
_LONGEST_SEASON = 400
_SERIES, _STEPS, _VALUES = 1_000, 5_000, 200_000
"""The choices rest on a sample of at most so many series, steps of each, and values."""


def sampled_series(dataset: Dataset, columns: list[int]) -> list[np.ndarray]:
    """[T] each: the ends of some training series, taken evenly from all sequences and target columns."""
    count, length = len(dataset.train) * len(columns), min(max(map(len, dataset.train)), _STEPS)
    picks = np.linspace(0, count - 1, min(count, _SERIES, _VALUES // length)).astype(int)
    return [
        np.asarray(dataset.train[pick // len(columns)].values[-_STEPS:, columns[pick % len(columns)]], float)
        for pick in picks.tolist()
    ]


def calendar_seasons(train: list[Sequence]) -> list[int]:
    """The cycles of the calendar, shortest first, that the longest training series goes through more than once."""
    longest = max(train, key=len)
    if longest.times is None:
        return []
    clock = longest.clock or Clock.of(longest.times)
    return [steps for steps in clock.seasons(longest.times) if steps < len(longest)]


def choose_season(dataset: Dataset, series: list[np.ndarray]) -> int:
    """The calendar's shortest cycle. Without one, the first lag at which the series come clearly back to themselves."""
    if seasons := calendar_seasons(dataset.train):
        return seasons[0]
    most = min(int(np.median([len(values) for values in series])) // 2, _LONGEST_SEASON)
    gap = np.full(most, np.nan)  # so that no lag reaches from one series into the next
    joined = np.concatenate([part for values in series for part in (_normalised(values), gap)])
    distances = np.array([_mean(np.abs(joined[lag:] - joined[:-lag])) for lag in range(1, most + 1)])
    if len(distances) < 2 or not distances.any():
        return 1
    highest = np.maximum.accumulate(distances)
    dips = (highest - distances) / np.maximum(highest, 1e-9)
    if dips.max() < max(0.05, 5 / np.count_nonzero(~np.isnan(joined)) ** 0.5):  # noise would give as much
        return 1
    first = int(np.argmax(dips >= 0.7 * dips.max()))
    near = np.arange(first, min(first + first // 3 + 1, len(distances))) + 1
    multiples = near[:, None] * np.arange(1, len(distances) // near[-1] + 1)  # at which a lag that is off drifts away
    return int(near[distances[multiples - 1].mean(axis=1).argmin()])


def choose_context(dataset: Dataset, season: int, horizon: int, simulated: bool) -> int:
    """Several seasons and horizons, in whole seasons, but no more than a usual or a `simulated` series can fill."""
    least = max(4 * season, 32)
    wanted = max(least, 2 * max(calendar_seasons(dataset.train), default=0), min(7 * horizon, 336))
    lengths = np.sort([len(sequence) for sequence in dataset.train])
    usual = int(lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)])
    filled = max(usual // 2, least if simulated else 0)
    context = max(min(wanted, LONGEST_CONTEXT, filled), min(season, LONGEST_CONTEXT), 2)
    return context - context % season if context >= season else context


def logarithm_gain(series: list[np.ndarray], season: int) -> float:
    """How much likelier a season's change is in logarithms than as it is: in nats a value, by Box and Cox's measure."""
    gains = []
    for levels in series:
        logs = np.log(levels)
        plain, relative = (_mean(np.abs(values[season:] - values[:-season])) for values in (levels, logs))
        if plain and relative:
            gains.append(np.log(plain / relative) - (_mean(logs[season:]) + _mean(logs[:-season])) / 2)
    return float(np.mean(gains)) if gains else 0.0


def _normalised(values: np.ndarray) -> np.ndarray:
    """Less the mean, and divided by the mean absolute deviation. A constant series becomes NaN."""
    centred = values - _mean(values)
    return centred / (_mean(np.abs(centred)) or np.nan)


def _mean(values: np.ndarray) -> float:
    """Of those that are not NaN, and 0 of none."""
    return float(np.nansum(values) / max(np.count_nonzero(~np.isnan(values)), 1))
