"""Put rows on a regular grid: which step each is in, and how the steps are dated."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from seqexp.data.time.intervals import DAY, HOUR, MONDAY, Interval, half_month_days, month_anchors, ticks

_EARLY = 0.3
"""A row that is early for a step by less than this fraction of the distance to its neighbours belongs to that step."""

Dating = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""The times of steps, from their slots and the series that each is in."""


def slots_of(times: np.ndarray, breaks: np.ndarray, interval: Interval, summed: bool) -> tuple[np.ndarray, Dating]:
    """Number each row's interval. A regular series is dated by its own times, and any other by the intervals' starts.

    Args:
        times: The local times of all series, one after another.
        breaks: Where each series begins, and then the number of rows.
        interval: That of the grid.
        summed: The rows are events, so their times are exact, and none is merely early.
    """
    if interval.by_calendar:
        return _by_calendar(times, breaks, interval, summed)
    origin = MONDAY if times.dtype.kind == "M" else 0
    size = interval.count
    starts, rows = breaks[:-1], np.diff(breaks)
    if ticks(times).dtype == np.int64 and isinstance(size, int):  # a shortcut, for rows that keep exactly to one grid
        offset = ticks(times)[0] % size
        whole = ticks(times) // size
        if np.array_equal(whole * size + offset, ticks(times)):
            return whole, lambda slots, of: (slots * size + offset).view(times.dtype)
    since = ticks(times) - origin
    rounding = 1e-6 * size if since.dtype.kind == "f" or isinstance(size, float) else 0.0

    def slot(since: np.ndarray, early: np.ndarray | float) -> np.ndarray:
        return (since // size).astype(np.int64) + (size - since % size < early + rounding)

    # A logger's clock jitters, so a row may be early. But the evening is no part of the next day.
    distances = np.diff(since)
    room = np.r_[size, np.minimum(distances, size), size].astype(float)
    room[breaks] = size
    moved = room > 0  # rows with one timestamp go together
    room = np.minimum(room[moved], 0 if summed else HOUR if interval.in_days else size)
    slots = slot(since, _EARLY * np.minimum(room[:-1], room[1:])[np.cumsum(moved[:-1]) - 1])

    # A series with a row a step has a phase of its own, which it keeps exactly, or steadily within that jitter.
    elapsed = since - since[starts].repeat(rows)
    steps = np.round(elapsed / size).astype(np.int64)
    earliest, latest = (extreme.reduceat(elapsed - steps * size, starts) for extreme in (np.minimum, np.maximum))
    exact = _mostly(latest - earliest <= rounding, breaks)
    steady = (latest - earliest < _EARLY * size) & ~_any_pair((np.diff(steps) == 0) & (distances > 0), starts)
    steady = exact | _mostly(steady & (rows >= 8) & (not summed), breaks)
    own = since[starts] + latest
    first = slot(own, _EARLY * size)
    phase = np.where(exact, since[starts], own // DAY * DAY if interval.in_days else first * size) - first * size
    phase *= steady & (np.abs(phase) > rounding)

    def dating(slots: np.ndarray, of: np.ndarray) -> np.ndarray:
        grid = slots * size + phase[of] + origin
        return grid.view(times.dtype) if interval.unit else grid

    return np.where(steady.repeat(rows), steps + first.repeat(rows), slots), dating


def _by_calendar(times: np.ndarray, breaks: np.ndarray, interval: Interval, summed: bool) -> tuple[np.ndarray, Dating]:
    """As `slots_of`, for business days, half months and months, which have no fixed length."""
    starts = breaks[:-1]
    clock = times - times.astype("M8[D]")
    slots, rest = np.divmod(interval.counted(times), interval.count)
    anchors, anchored = month_anchors(times, starts)
    halves = None
    if interval.unit == "sm":
        halves, anchored[:] = half_month_days(times)
    odd = (np.diff(rest) != 0) | (np.diff(ticks(clock)) != 0) | ((np.diff(slots) == 0) & (np.diff(ticks(times)) != 0))
    own = _mostly(~_any_pair(odd, starts) & (anchored | (interval.unit == "bd" or not summed)), breaks)
    rest, anchors, clock = rest[starts] * own, np.where(own, anchors, 1), clock[starts] * own

    def dating(slots: np.ndarray, of: np.ndarray) -> np.ndarray:
        return interval.dated(slots * interval.count + rest[of], anchors[of] if halves is None else halves) + clock[of]

    return slots, dating


def _any_pair(pairs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each series, whether something holds of any two neighbouring rows of it."""
    rows = np.r_[False, pairs]
    rows[starts] = False
    return np.logical_or.reduceat(rows, starts)


def _mostly(regular: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """Among series that are mostly irregular, a short one is regular only by chance."""
    return regular & (2 * np.diff(breaks)[regular].sum() >= breaks[-1])
