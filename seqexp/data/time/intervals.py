"""The time from one step to the next: how it is spelled, counted in, and found from a series' times."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from seqexp.errors import UserError

SECOND, MINUTE, HOUR, DAY, WEEK = (seconds * 10**6 for seconds in (1, 60, 3600, 86_400, 604_800))
"""In microseconds, which is the resolution of times."""
MONDAY = 4 * DAY
"""5 January 1970, from which weeks are counted."""
_LENGTHS = {"": 1, "us": 1, "bd": DAY, "sm": 1_314_873 * SECOND, "mo": 2_629_746 * SECOND}
_UNITS = {
    "us": {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1},
    "bd": {"bd": 1},
    "sm": {"sm": 1},
    "mo": {"y": 12, "q": 3, "mo": 1},
}
_WORDS = {"sec": "s", "second": "s", "minute": "min", "hr": "h", "hour": "h", "day": "d", "week": "w"}
_WORDS |= {"month": "mo", "quarter": "q", "year": "y"}
_MONTH_END, _LAST_WORKDAY, _FIRST_WORKDAY = 31, 32, 0
_A_MONDAY = np.datetime64("0001-01-01")
_CYCLE = 4800
"""After so many months, dates and weekdays repeat."""


@dataclass(frozen=True)
class Interval:
    """The time between steps. It prints as `data.interval` spells it.

    Args:
        count: How many units.
        unit: "us" for microseconds, "bd" for business days, "sm" for half months, "mo" for months, or "" where times
            are plain numbers.
    """

    count: int | float
    unit: str

    @classmethod
    def parse(cls, value: str | float, times: np.ndarray, key: str = "data.interval") -> Interval:
        """Read a setting such as 15min or 1mo, which `key` gave for these `times`."""
        match = re.fullmatch(r"\s*(\d+\.?\d*(?:e[-+]?\d\d?)?|\.\d+)?\s*([a-z]*)\s*", str(value).lower())
        amount, word = (float(match[1] or bool(match[2])), match[2]) if match else (0, "")
        if times.dtype.kind not in "mM":
            if word or not 0 < amount < 1e18:
                raise UserError(
                    f"{key}={value}: the times are plain numbers, so give a positive number in their unit. "
                    "If they are dates, set data.time_format to one of %Y, unix, unix_ms, unix_us, unix_ns, excel."
                )
            return cls(int(amount) if amount % 1 == 0 else amount, "")
        units = _UNITS if times.dtype.kind == "M" else {"us": _UNITS["us"]}
        for unit, sizes in units.items():
            singular = word.removesuffix("s")
            count = amount * (sizes.get(word) or sizes.get(_WORDS.get(singular, singular), 0))
            if count >= 1 and count * _LENGTHS[unit] < 1e18 and (unit == "us" or count % 1 == 0):
                return cls(round(count), unit)
        words = ", ".join(word for sizes in units.values() for word in reversed(sizes))
        raise UserError(f"{key}={value} is not a span of time. Give one like 15min, in {words}.")

    def __str__(self) -> str:
        if not self.unit:
            return str(self.setting)
        sizes = _UNITS[self.unit]
        word = next(word for word, size in sizes.items() if self.count % size == 0 and word != "w")
        return f"{int(self.count // sizes[word])}{word}"

    @property
    def setting(self) -> str | float:
        """The value to give `data.interval`."""
        return str(self) if self.unit else int(self.count) if self.count % 1 == 0 else float(f"{self.count:.10g}")

    @property
    def length(self) -> float:
        """In microseconds, or in the times' own unit. A month has its average length."""
        return self.count * _LENGTHS[self.unit]

    @property
    def by_calendar(self) -> bool:
        """Whether its steps differ in length, so that times must be `counted`."""
        return self.unit in ("bd", "sm", "mo")

    @property
    def in_days(self) -> bool:
        """Whether it is made of days, which follow the local clock when that changes."""
        return self.by_calendar or (self.unit == "us" and self.count % DAY == 0)

    @property
    def seasons(self) -> tuple[int, ...]:
        """The calendar's cycles in steps, shortest first: (24, 168) for hours, (12,) for months. Numbers have none."""
        cycles = {"": (), "us": (DAY, 7 * DAY), "bd": (5,), "sm": (24,), "mo": (12,)}[self.unit]
        if self.unit == "us" and self.count >= 7 * DAY:
            cycles = (364 * DAY,)
        return tuple(int(cycle // self.count) for cycle in cycles if cycle > self.count and cycle % self.count == 0)

    def counted(self, times: np.ndarray) -> np.ndarray:
        """Times as numbers of the unit. A weekend counts as its Friday."""
        if self.unit == "bd":
            return np.busday_count(_A_MONDAY, times.astype("M8[D]") + 1) - 1
        if self.unit == "sm":
            first, second = half_month_days(times)[0]
            months, days = _months_and_days(times)
            return 2 * months - 1 + (days >= first) + (days >= _days_of_anchors()[second, months % _CYCLE])
        return ticks(times.astype("M8[M]") if self.unit == "mo" else times)

    def dated(self, counts: np.ndarray, anchors: np.ndarray | int = 1) -> np.ndarray:
        """The days of `counted` units. `anchors` are those of `month_anchors`, or the two of `half_month_days`."""
        if self.unit == "bd":
            return np.busday_offset(_A_MONDAY, counts)
        if self.unit == "sm":
            counts, anchors = counts // 2, np.take(anchors, counts % 2)
        return counts.astype("M8[M]").astype("M8[D]") + (_days_of_anchors()[anchors, counts % _CYCLE] - 1)


def ticks(times: np.ndarray) -> np.ndarray:
    """Times as numbers."""
    return times.view(np.int64) if times.dtype.kind in "mM" else times


def month_anchors(times: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each series, which begins at one of `starts`: the day of the month that it keeps to, and whether it does."""
    months, days = _months_and_days(times)
    cycle = months % _CYCLE
    latest = np.maximum.reduceat(days, starts)
    tried = np.array([[_MONTH_END], [0], [_LAST_WORKDAY], [_FIRST_WORKDAY]]).repeat(len(starts), axis=1)
    tried[1] = latest
    by_row = tried.repeat(np.diff(starts, append=len(times)), axis=1)
    fits = np.logical_and.reduceat(_days_of_anchors()[by_row, cycle] == days, starts, axis=1)
    kept = np.asarray(fits.any(axis=0))
    return np.where(kept, tried[fits.argmax(axis=0), np.arange(len(starts))], latest), kept


def half_month_days(times: np.ndarray) -> tuple[np.ndarray, bool]:
    """The two days of each month that the times keep to, and whether they do. If not, the days are the 1st and 15th."""
    months, days = _months_and_days(times)
    first, last = int(days.min()), int(days.max())
    if first >= 28:  # the times are too few to show both days
        first = 15
    elif first == last:
        first, last = (1, 15) if last in (1, 15) else (last, last + 15) if last < 15 else (last - 15, last)
    for second in (_MONTH_END, last):
        on_second = days == _days_of_anchors()[second, months % _CYCLE]
        if 13 <= second - first <= 17 and (on_second | (days == first)).all():
            return np.array([first, second]), True
    return np.array([1, 15]), False


def _months_and_days(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The months since 1970, and the days of the month."""
    months = times.astype("M8[M]")
    return ticks(months), ticks(times.astype("M8[D]") - months) + 1


@cache
def _days_of_anchors() -> np.ndarray:
    """[anchor, month]: the day on which each anchor falls. In February, the 30th is the month's end."""
    import pandas as pd

    firsts = pd.DatetimeIndex(np.arange(_CYCLE).astype("M8[M]").astype("M8[s]"))
    offsets = (pd.offsets.BMonthBegin(0), pd.offsets.MonthEnd(0), pd.offsets.BMonthEnd(0))
    first_workday, last, last_workday = ((firsts + offset).day for offset in offsets)
    return np.vstack([first_workday, np.minimum(np.arange(1, 32)[:, None], last.to_numpy()), last_workday])


def usual_interval(times: np.ndarray, starts: np.ndarray, distances: np.ndarray) -> Interval | None:
    """The interval that most steps keep, through a clock's jitter. None where no series has two different times.

    Args:
        times: The local times of all series, one after another, in microseconds or as plain numbers.
        starts: Where each series begins.
        distances: The positive distances between neighbours of one series, as `ticks`.
    """
    if not len(distances):
        return None
    sample = distances[:: len(distances) // 100_000 | 1]
    middle = np.quantile(sample, 0.5, method="lower").item()
    near = sample[np.abs(sample - middle) <= 0.25 * middle]
    exact = np.mean(np.abs(near - middle) <= 1e-6 * middle)
    if times.dtype.kind == "M":
        months = round(middle / _LENGTHS["mo"])
        monthly = months and abs(middle - months * _LENGTHS["mo"]) < 5 * DAY
        if monthly and (exact < 0.9 or month_anchors(times, starts)[1].mean() > 0.5):
            return Interval(months, "mo")
        if 13 * DAY <= middle <= 18 * DAY and np.ptp(sample) > DAY / 2 and half_month_days(times)[1]:
            return Interval(1, "sm")
        daily = abs(middle - DAY) < DAY / 10 and len(distances) >= 5 and np.any(sample > 2.5 * DAY)
        if daily and np.is_busday(times.astype("M8[D]")).all():
            return Interval(1, "bd")
    dated = times.dtype.kind in "mM"
    if exact > 0.5:
        return Interval(middle if isinstance(middle, int) else float(f"{middle:.6g}"), "us" if dated else "")
    mean = float(near.mean())
    sizes = _UNITS["us"].values() if dated else 10.0 ** (np.floor(np.log10(mean)) - np.arange(3))
    rounded = [round(mean / size) * size for size in sizes]
    count = next((candidate for candidate in rounded if abs(candidate - mean) <= 0.03 * mean), rounded[-1])
    return Interval(count, "us") if dated else Interval.parse(f"{count:.6g}", times)
