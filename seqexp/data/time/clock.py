"""What a sequence's times mean: their zone, how they are shown, and how they go on past the sequence's end."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from seqexp.data.time.closed import Closed
from seqexp.data.time.intervals import WEEK, Interval, half_month_days, month_anchors, ticks, usual_interval

_ONE_SERIES = np.zeros(1, int)


class Zone(Protocol):
    """A time zone."""

    def offsets(self, times: np.ndarray) -> np.ndarray:
        """How far the local clock is ahead at each of these [T] times in UTC."""


@dataclass(frozen=True, slots=True)
class NamedZone:
    """A zone whose rules are known, such as Europe/Berlin."""

    name: str

    def offsets(self, times: np.ndarray) -> np.ndarray:
        import pandas as pd

        return pd.DatetimeIndex(times, tz="UTC").tz_convert(self.name).tz_localize(None).to_numpy() - times


@dataclass(frozen=True, slots=True, eq=False)
class SeenZone:
    """A zone that is known only by the offsets that a file shows: each of `seen` holds from its time in `since` on."""

    since: np.ndarray
    seen: np.ndarray

    def offsets(self, times: np.ndarray) -> np.ndarray:
        return self.seen[np.searchsorted(self.since[1:], times, side="right")]


def in_utc(local: np.ndarray, zone: Zone) -> np.ndarray:
    """The times in UTC at which the zone's clocks show `local`. Of a repeated hour it is the first."""
    before = zone.offsets(local - np.timedelta64(1, "D"))
    after = zone.offsets(local - before)
    return local - np.where(zone.offsets(local - after) == after, after, before)


@dataclass(frozen=True, slots=True)
class Clock:
    """What a sequence's `times` mean. A part of the sequence has the same one.

    Args:
        interval: The usual time from a step to the next, if it is known.
        zone: If there is one, the times are in UTC, and are shown in this zone.
        wall: The steps keep to the local clock when it changes, as days do and hours do not.
        closed: The times of each week that are no steps.
    """

    interval: Interval | None = None
    zone: Zone | None = None
    wall: bool = False
    closed: Closed = field(default_factory=Closed)

    @classmethod
    def of(cls, times: np.ndarray) -> Clock:
        """The clock of one series whose source gave it none."""
        if times.dtype.kind not in "mMiuf":
            return cls()
        times = _in_microseconds(times)
        distances = np.diff(ticks(times))
        return cls(usual_interval(times, _ONE_SERIES, distances[distances > 0]))

    def local(self, times: np.ndarray) -> np.ndarray:
        """What the local clock shows at these times."""
        return times if self.zone is None else times + self.zone.offsets(times)

    def seasons(self, times: np.ndarray) -> tuple[int, ...]:
        """The calendar's cycles in the steps of a series, shortest first. A day is one if all open days are as long."""
        if not self.interval or not self.closed:
            return self.interval.seasons if self.interval else ()
        days = self.closed.steps_by_weekday(self.interval, self.local(times[-1:])[0])
        cycles = {days.max(), days.sum()} if len(set(days[days > 0])) == 1 else {days.sum()}
        return tuple(sorted(int(cycle) for cycle in cycles if cycle > 1))

    def after(self, times: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """The times that lie `leads` steps after the last of `times`. With no interval, they are NaT or NaN."""
        if not self.interval or not self.closed:
            return self._after(times, leads)
        open_steps = self.closed.steps_by_weekday(self.interval, self.local(times[-1:])[0]).sum()
        weeks = leads.max(initial=0) // max(open_steps, 1) + 2
        later = self._after(times, np.arange(weeks * WEEK // int(self.interval.length)))
        return later[self.closed.is_open(self.local(later))][leads]

    def _after(self, times: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """As `after`, with the closed times counted as steps."""
        interval, times = self.interval, _in_microseconds(times[-48:])
        if interval is None:
            return np.full(len(leads), "NaT", times.dtype) if times.dtype.kind in "mM" else np.full(len(leads), np.nan)
        local = self.local(times) if self.wall else times
        counts = leads * interval.count
        if interval.by_calendar:
            anchors = half_month_days(local)[0] if interval.unit == "sm" else month_anchors(local, _ONE_SERIES)[0]
            later = interval.dated(interval.counted(local)[-1] + counts, anchors)
            later = later + (local[-1] - local[-1].astype("M8[D]"))
        else:
            later = local[-1] + (counts.astype("m8[us]") if interval.unit else counts)
            if later.dtype.kind == "f":
                later = np.array([float(f"{time:.15g}") for time in later])  # 0.3, not 0.30000000000000004
        return in_utc(later, self.zone) if self.wall and self.zone else later

    def shown(self, times: np.ndarray) -> np.ndarray:
        """Times as a person would write them, with the zone's offset. Plain numbers stay numbers."""
        if times.dtype.kind not in "mM":
            return times
        if times.dtype.kind == "m":
            texts = times.astype("m8[us]").astype(object).astype(str).astype(object)
        else:
            whole = ((times == times.astype("M8[s]")) | np.isnat(times)).all()
            written = np.datetime_as_string(self.local(times), "s" if whole else "us")
            texts = np.array([text.replace("T", " ") for text in written.tolist()], object)
        if self.zone is not None:
            minutes, which = np.unique(ticks(self.zone.offsets(times).astype("m8[m]")), return_inverse=True)
            marks = [
                f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
                for offset in minutes.tolist()
            ]
            texts += np.array(marks, object)[which]
        texts[np.isnat(times)] = None
        return texts


def _in_microseconds(times: np.ndarray) -> np.ndarray:
    return times.astype(f"{times.dtype.kind}8[us]", copy=False) if times.dtype.kind in "mM" else times
