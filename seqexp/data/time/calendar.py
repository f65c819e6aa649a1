"""The hour, the weekday and the month as inputs: categories whose future is known."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.time.intervals import DAY, HOUR, Interval, ticks

LEVELS = {
    "calendar.hour": tuple(map(str, range(24))),
    "calendar.weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "calendar.month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}
"""Each feature's name and levels. As for any category, its value is 1 more than the level's index."""
_CYCLES = dict(zip(LEVELS, (DAY, 7 * DAY, 364 * DAY), strict=True))


def calendar_names(interval: Interval, span: float) -> list[str]:
    """The features that vary at this interval, and whose whole cycle lies within `span` microseconds of training."""
    return [name for name, cycle in _CYCLES.items() if interval.length < cycle <= span + interval.length]


def calendar_values(local: np.ndarray, names: Iterable[str]) -> np.ndarray:
    """The features `names` at [T] local times, as [T, len(names)]."""
    hours = ticks(local.astype("M8[us]")) // HOUR
    counts = {
        "calendar.hour": lambda: hours,
        "calendar.weekday": lambda: hours // 24 + 3,  # 1970 began on a Thursday
        "calendar.month": lambda: ticks(local.astype("M8[M]")),
    }
    columns = [counts[name]() % len(LEVELS[name]) + 1.0 for name in names]
    return np.stack(columns, axis=1) if columns else np.zeros((len(local), 0))


def calendar_at(sequence: Sequence, steps: np.ndarray, names: Iterable[str]) -> np.ndarray:
    """The features `names` at [S] steps of a sequence, which may lie past its end, as [S, len(names)]."""
    times = sequence.times_at(steps)
    return calendar_values(sequence.clock.local(times) if sequence.clock else times, names)
