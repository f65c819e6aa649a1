"""The weekdays and times of day that are no steps of a grid: how they are spelled, and found from a table's times."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqexp.data.time.intervals import DAY, MINUTE, MONDAY, SECOND, WEEK, Interval, ticks
from seqexp.errors import UserError

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_ENTRY = re.compile(r"(?P<day>[a-z]{3,})? ?(?:(\d\d?):([0-5]\d) ?- ?(\d\d?):([0-5]\d))?")
_MINUTES = DAY // MINUTE
_BY_CHANCE = 0.05
"""A time is closed only if rows that are lost at random would leave it empty with less than this probability."""


@dataclass(frozen=True)
class Closed:
    """The same times of each week, by the local clock.

    Args:
        entries: Each is a weekday, a span of every day, or a span that begins on one weekday: "sun", "18:00-09:00",
            "sat 14:00-18:00". A span holds its beginning and not its end.
    """

    entries: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.entries)

    @cached_property
    def _minutes(self) -> np.ndarray:
        """Whether each minute of a week is closed, from Monday on."""
        closed = np.zeros(7 * _MINUTES, bool)
        for entry in self.entries:
            days, begin, end = _parse(entry)
            for day in days:
                closed[(day * _MINUTES + np.arange(begin, end)) % len(closed)] = True
        return closed

    def is_open(self, local: np.ndarray) -> np.ndarray:
        """For each of these local times."""
        return ~self._minutes[(ticks(local) - MONDAY) % WEEK // MINUTE]

    def open_time(self, local: np.ndarray) -> np.ndarray:
        """Local times as `ticks` of a clock that stands still while it is closed."""
        if not self:
            return ticks(local)
        before = np.r_[0, np.cumsum(~self._minutes)] * MINUTE
        weeks, rest = np.divmod(ticks(local) - MONDAY, WEEK)
        return weeks * before[-1] + before[rest // MINUTE] + np.where(self.is_open(local), rest % MINUTE, 0)

    def steps_by_weekday(self, interval: Interval, local: np.datetime64) -> np.ndarray:
        """How many steps are open on each day from Monday on, in the grid that has a step at `local`."""
        size = int(interval.length)
        week = MONDAY + ticks(np.array([local], "M8[us]")) % size + np.arange(0, WEEK, size)
        counts = self.is_open(week).reshape(7, -1).sum(axis=1)
        return counts[:5] if interval.unit == "bd" else counts


def can_close(interval: Interval) -> bool:
    """Whether a grid's steps fall on the same times in every week."""
    fits_a_day = interval.length >= SECOND and DAY % interval.length == 0
    return interval.unit in ("us", "bd") and fits_a_day


def find_closed(local: np.ndarray, interval: Interval, stray: float = 0.0, alike: bool = False) -> Closed:
    """The times at which a grid never has a row.

    Args:
        local: The local times of the steps that have rows.
        interval: That of the grid.
        stray: A weekday or an hour with at most this fraction of the busiest one's rows counts as having none.
        alike: Give all open days the same hours.
    """
    size = max(int(interval.length), MINUTE)
    if not can_close(interval) or size % MINUTE:
        return Closed()
    per_week = WEEK // size
    held = np.unique((ticks(local) - MONDAY) // size)
    week = np.arange(per_week)
    # Each [weekday, time of day]: in how many weeks it had a row, and in how many it could have had one.
    seen = np.bincount(held % per_week, minlength=per_week).reshape(7, -1)
    weeks = len(np.unique(held // per_week))
    trials = (weeks - (week < held[0] % per_week) - (week > held[-1] % per_week)).reshape(7, -1)

    def in_use(axis: int) -> np.ndarray:
        rates = seen.sum(axis) / np.maximum(trials.sum(axis), 1)
        return rates > stray * rates.max()

    days, hours = in_use(1), in_use(0)
    usual = np.outer(days, hours)
    absent = (trials - seen)[usual].sum()
    lost = (absent + 2 * absent**0.5 + 1) / (trials[usual].sum() + 1)  # an upper bound on the fraction of lost rows

    def no_accident(counts: np.ndarray) -> np.ndarray:
        return counts.size * min(lost, 1) ** counts < _BY_CHANCE

    closed_days = ~days & (trials.min(axis=1) >= 2) & no_accident(trials[:, hours].sum(axis=1))
    closed_days[5:] &= interval.unit != "bd"
    daily = trials[days].sum(axis=0)
    closed_hours = ~hours & (daily >= 3) & no_accident(daily)
    short_days = usual & (seen == 0) & (trials >= 3) & no_accident(trials) & (not alike)

    entries = [_WEEKDAYS[day][:3] for day in np.flatnonzero(closed_days)]
    spans = _spans(closed_hours, size)
    if len(spans) > 1 and closed_hours[0] and closed_hours[-1]:  # one night, across midnight
        spans = [*spans[1:-1], (spans[-1][0], spans[0][1])]
    entries += [f"{begin}-{end}" for begin, end in spans]
    for name, own in zip(_WEEKDAYS, short_days, strict=True):
        entries += [f"{name[:3]} {begin}-{end}" for begin, end in _spans(own, size)]
    return Closed(tuple(entries))


def _spans(closed: np.ndarray, size: int) -> list[tuple[str, str]]:
    """Where each run of a day's closed steps begins and ends."""
    edges = np.flatnonzero(np.diff(closed, prepend=False, append=False)) * size // MINUTE
    shown = [f"{minute // 60:02}:{minute % 60:02}" for minute in edges.tolist()]
    return list(zip(shown[::2], shown[1::2], strict=True))


def _parse(entry: str) -> tuple[list[int], int, int]:
    """An entry's weekdays, and its first and last minute counted from their midnight. The last is open again."""
    match = _ENTRY.fullmatch(entry.strip().lower())
    if match and match[0]:
        days = [day for day, name in enumerate(_WEEKDAYS) if name.startswith(match["day"] or "")]
        begin, end = 0, _MINUTES
        if match[2]:
            begin, end = 60 * int(match[2]) + int(match[3]), 60 * int(match[4]) + int(match[5])
        if days and begin < _MINUTES and end <= _MINUTES and begin != end:
            return days, begin, end if end > begin else end + _MINUTES
    raise UserError(
        f"data.closed: {entry} is no weekday or span of a day. "
        "Write them as in \"data.closed=[sun,'18:00-09:00','sat 14:00-18:00']\"."
    )
