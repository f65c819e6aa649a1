"""The time from one step to the next: how it is spelled, counted in, and found from a series' times."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from seqexp.errors import UserError

SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86_400 * 10**6
"""In microseconds, which is the resolution of times."""
_LENGTHS = {"": 1, "us": 1, "bd": DAY, "mo": 2_629_746 * SECOND}
_UNITS = {
    "us": {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1},
    "bd": {"bd": 1},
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
        unit: "us" for microseconds, "bd" for business days, "mo" for months, or "" where times are plain numbers.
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
    def in_days(self) -> bool:
        """Whether it is made of days, which follow the local clock when that changes."""
        return self.unit in ("bd", "mo") or (self.unit == "us" and self.count % DAY == 0)

    @property
    def seasons(self) -> tuple[int, ...]:
        """The calendar's cycles in steps, shortest first: (24, 168) for hours, (12,) for months. Numbers have none."""
        cycles = {"": (), "us": (DAY, 7 * DAY), "bd": (5,), "mo": (12,)}[self.unit]
        if self.unit == "us" and self.count >= 7 * DAY:
            cycles = (364 * DAY,)
        return tuple(int(cycle // self.count) for cycle in cycles if cycle > self.count and cycle % self.count == 0)

    def counted(self, times: np.ndarray) -> np.ndarray:
        """Times as numbers of the unit. A weekend counts as its Friday."""
        if self.unit == "bd":
            return np.busday_count(_A_MONDAY, times.astype("M8[D]") + 1) - 1
        return ticks(times.astype("M8[M]") if self.unit == "mo" else times)

    def dated(self, counts: np.ndarray, anchors: np.ndarray | int = 1) -> np.ndarray:
        """The days of `counted` business days or months. `anchors` are those of `month_anchors`."""
        if self.unit == "bd":
            return np.busday_offset(_A_MONDAY, counts)
        return counts.astype("M8[M]").astype("M8[D]") + (_days_of_anchors()[anchors, counts % _CYCLE] - 1)


def ticks(times: np.ndarray) -> np.ndarray:
    """Times as numbers."""
    return times.view(np.int64) if times.dtype.kind in "mM" else times


def month_anchors(times: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each series, which begins at one of `starts`: the day of the month that it keeps to, and whether it does."""
    months = times.astype("M8[M]")
    days, cycle = ticks(times.astype("M8[D]") - months) + 1, ticks(months) % _CYCLE
    latest = np.maximum.reduceat(days, starts)
    tried = np.array([[_MONTH_END], [0], [_LAST_WORKDAY], [_FIRST_WORKDAY]]).repeat(len(starts), axis=1)
    tried[1] = latest
    by_row = tried.repeat(np.diff(starts, append=len(times)), axis=1)
    fits = np.logical_and.reduceat(_days_of_anchors()[by_row, cycle] == days, starts, axis=1)
    kept = np.asarray(fits.any(axis=0))
    return np.where(kept, tried[fits.argmax(axis=0), np.arange(len(starts))], latest), kept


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
