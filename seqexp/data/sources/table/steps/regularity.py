"""How regular a table's times are."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from seqexp.data.sources.table.sheet import Sheet, distinct
from seqexp.data.time.intervals import DAY, HOUR, Interval, ticks, usual_interval
from seqexp.errors import UserError

_TOO_FEW = 8
"""Fewer distances than this do not outweigh the training data's interval."""
_COARSER = ("1s", "1min", "15min", "1h", "1d", "7d", "1mo", "1y")


@dataclass(frozen=True)
class Pace:
    """How the rows of a series follow each other.

    Args:
        usual: The usual interval, unless no series has two different times.
        unit: The interval of which nearly all distances are multiples, if there is one.
        fitting: An interval at which most steps would have a row, for a refusal to propose.
        repeats: More than a few rows repeat the time of another.
        steady: The rows are readings, which come at the usual interval but for gaps. Otherwise they are events.
        facts: What `describe` says of it.
    """

    usual: Interval | None
    unit: Interval | None
    fitting: Interval | None
    repeats: bool
    steady: bool
    facts: dict[str, Any]


def clock_changes(times: np.ndarray, distances: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The rows after which a clock with no zone shows an hour of the night again, as at the end of summer time."""
    at = np.flatnonzero((distances[1:-1] <= 0) & within[1:-1]) + 1 if times.dtype.kind == "M" else np.zeros(0, int)
    at = at[within[at - 1] & within[at + 1]]
    if not len(at):
        return at
    hours, days = ticks(times[at + np.arange(-1, 3)[:, None]]) // HOUR, times[at].astype("M8[D]")
    again = (hours == hours[0]).all(axis=0) & (distances[at] <= -HOUR / 2) & ((hours[1] + 1) % 24 <= 4)
    # Hourly rows only repeat a time. That is the clock's doing on the Sundays on which most countries change it.
    sundays = [(np.timedelta64(month, "M"), shift) for month, shift in ((3, 0), (10, -1), (10, 0))]
    changes = [np.busday_offset(days.astype("M8[Y]") + month, shift, "forward", "Sun") for month, shift in sundays]
    hourly = (np.diff(hours, axis=0).T == [1, 0, 1]).all(axis=1) & (distances[at] == 0) & ((hours[1] - 1) % 24 < 3)
    return at[again | (hourly & (days == changes).any(axis=0))]


def find_copies(sheet: Sheet, order: np.ndarray, distances: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The places in `order` of rows that equal the one before, unless events may well be alike by chance."""
    repeats = within & (distances == 0)
    if not repeats.any():
        return np.zeros(0, int)
    alike = within.copy()
    for name in sheet.columns.keys() - set(sheet.named("id", "time")):
        if not pa.types.is_nested(sheet.columns[name].type):
            alike &= np.diff(distinct(sheet.text(name))[1][order]) == 0
    copies = np.flatnonzero(alike & repeats) + 1
    others = alike[within & ~repeats]
    is_sure = len(others) and 2 * len(copies) > repeats.sum() and others.mean() ** len(copies) < 0.05
    return copies if is_sure else copies[:0]


def measure_pace(sheet: Sheet, local: np.ndarray, distances: np.ndarray, within: np.ndarray) -> Pace:
    """`distances` lie between neighbouring rows, of which `within` marks those that share an id."""
    moves = within & (distances > 0)
    moving = distances[moves]
    repeated = int(np.count_nonzero(within)) - len(moving)
    repeats = repeated > max(1, 0.02 * len(moving))
    usual = own = usual_interval(local, np.flatnonzero(np.r_[True, ~within]), moving)
    if len(moving) < _TOO_FEW and "interval" in sheet.findings.dialect:
        with suppress(UserError):
            usual = Interval.parse(sheet.findings.dialect["interval"], local)
    facts = {"usual_interval": usual and usual.setting, "gaps": 0, "longest_gap": None, "repeated_timestamps": repeated}
    if not usual or not own:
        return Pace(usual, usual, None, repeats, not repeats, facts)

    counts = np.diff(usual.counted(local))[moves] if usual.by_calendar else moving
    gaps = counts[counts > 1.5 * usual.count]
    if len(gaps):
        facts |= {"gaps": len(gaps), "longest_gap": Interval(gaps.max().item(), usual.unit).setting}
    every = len(moving) // 100_000 | 1
    steps = counts[::every] / usual.count
    in_step = np.mean((np.abs(steps - steps.round()) < 0.2) & (steps > 0.5)) >= 0.9
    unit = usual if in_step else _common_unit(moving[::every], usual)
    steady = bool(in_step and not repeats and np.mean(steps < 1.5) >= 0.5)
    if steady and len(moving) >= _TOO_FEW / 2:
        _check_against_training(sheet, own, local)
    return Pace(usual, unit, unit or _coarser(moving[::every], usual), repeats, steady, facts)


def _common_unit(distances: np.ndarray, usual: Interval) -> Interval | None:
    """A day or the shortest distance, if all are multiples of it, as for Mondays, Wednesdays and Fridays."""
    if distances.dtype.kind == "f" or usual.by_calendar:
        return None
    common = int(np.gcd.reduce(distances))
    is_a_day = usual.unit == "us" and common == DAY
    is_frequent = np.mean(distances == common) >= 0.2
    return Interval(common, usual.unit) if is_a_day or is_frequent else None


def _coarser(distances: np.ndarray, usual: Interval) -> Interval:
    """A round interval that is longer than most distances."""
    most = np.quantile(distances, 0.9)
    if not usual.unit:
        return Interval.parse(f"1e{np.ceil(np.log10(most)):.0f}", distances)
    sizes = [Interval.parse(text, np.zeros(0, "M8[us]")) for text in _COARSER]
    return next((size for size in sizes if size.length >= most), sizes[-1])


def _check_against_training(sheet: Sheet, usual: Interval, local: np.ndarray) -> None:
    """Refuse a later file at whose pace the model's steps would mean something else. A grid can join faster rows."""
    dialect, source = sheet.findings.dialect, sheet.source
    if "interval" not in dialect or source.aggregate == "sum" or dialect.get("pace") == "events":
        return
    try:
        step, rows = (Interval.parse(dialect.get(key, dialect["interval"]), local) for key in ("interval", "pace"))
    except UserError:  # plain numbers in one file, and dates in the other
        return
    too_slow = usual.length > 1.5 * max(step.length, rows.length)
    too_fast = source.interval == "none" and 1.5 * usual.length < step.length
    if too_slow or too_fast:
        raise UserError(
            f"The rows of {sheet.name} are {usual} apart, and the steps of the training data {step}. "
            f"Give rows that are {step} apart, or train on these with data.interval={usual}."
        )
