"""How regular a table's times are, and the settings that would make them so."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from seqexp.data.sources.table.roles import parting
from seqexp.data.sources.table.sheet import Sheet
from seqexp.data.time.intervals import HOUR, Interval, ticks, usual_interval
from seqexp.errors import UserError

_IRREGULAR = 0.05
_TOO_FEW = 8
"""Fewer distances than this do not outweigh the training data's interval."""
_COARSER = ("1s", "1min", "15min", "1h", "1d", "7d", "1mo", "1y")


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


def regularity(
    sheet: Sheet, local: np.ndarray, distances: np.ndarray, within: np.ndarray
) -> tuple[Interval | None, dict[str, Any]]:
    """The usual interval, and what `describe` says of it. `within` marks the neighbouring rows that share an id."""
    name, source, findings, moves = sheet.name, sheet.source, sheet.findings, within & (distances > 0)
    moving = distances[moves]
    usual = usual_interval(local, np.flatnonzero(np.r_[True, ~within]), moving)
    if len(moving) < _TOO_FEW and "interval" in findings.dialect:
        with suppress(UserError):
            usual = Interval.parse(findings.dialect["interval"], local)
    unit = usual or Interval(1, "")
    if usual and not source.has_grid and (old := findings.dialect.setdefault("interval", str(usual))) != str(usual):
        findings.warnings.append(f"The usual interval of {name} is {usual}, and that of the training data {old}.")
    if unit.unit in ("bd", "mo"):
        moving = np.diff(unit.counted(local))[moves]
    gaps, repeated = moving[moving > 1.5 * unit.count], np.count_nonzero(within) - len(moving)
    longest = Interval(gaps.max().item(), unit.unit).setting if len(gaps) else None
    facts = {"usual_interval": usual and usual.setting, "gaps": len(gaps), "longest_gap": longest}

    def regular() -> str:
        months = local.dtype.kind == "i" and ((local // 10**4 == 19) | (local // 10**4 == 20)).all()
        return "data.time_format=%Y%m" if months and ((local - 1) % 100 < 12).all() else _cure(moving, unit)

    odd = len(gaps) + repeated + np.count_nonzero(moving < unit.count / 1.5)
    far = odd > _IRREGULAR * (len(moving) + repeated) or gaps.sum(dtype=float) > 0.25 * moving.sum(dtype=float)
    if repeated > len(moving) / 2 and not source.listed("id"):
        cure = "If the table holds several sequences, name their column with data.id."
        cure += f" To join such rows, set {regular()}." if usual and not source.has_grid else ""
        if source.aggregate in ("auto", "mean") or not source.has_grid:
            cure = parting(sheet) or cure
            findings.warnings.append(f"{name}: {repeated:,} rows repeat a timestamp. {cure}")
    elif far and not source.has_grid and source.max_gap is None:
        findings.warnings.append(
            f"The steps of {name} are far from regular: the usual interval is {usual}, but {odd:,} of "
            f"{len(moving) + repeated:,} differ ({len(gaps):,} gaps, {repeated:,} repeated timestamps). "
            + (f"For regular steps, set {regular()}." if usual else "Name another column as data.time.")
        )
    elif repeated:
        fate = "keep the file's order" if not source.has_grid else "make one step"
        findings.notes.append(f"{name}: {repeated:,} rows repeat a timestamp, and {fate}.")
    elif len(gaps) and not source.has_grid and source.max_gap is None:
        findings.notes.append(f"{name}: to give the gaps their steps, set {regular()}.")
    return usual, facts | {"repeated_timestamps": int(repeated)}


def _cure(moving: np.ndarray, usual: Interval) -> str:
    """Settings under which most steps have a row: the rows' own interval if they keep one, and else a coarser one."""
    interval, steps = usual, moving / usual.count
    if np.mean((np.abs(steps - steps.round()) < 0.2) & (steps > 0.5)) < 0.8 and usual.unit in ("us", ""):
        most, dates = np.quantile(moving, 0.8), np.zeros(0, "M8[us]")
        sizes = [Interval.parse(text, dates) for text in _COARSER] if usual.unit else []
        decade = Interval.parse(f"1e{np.ceil(np.log10(most)):.0f}", moving) if not sizes else sizes[-1]
        interval = next((size for size in sizes if size.length >= most), decade)
        steps = moving / interval.length
    for most in (np.inf, 100, 10, 3, 1.5):
        if np.maximum(steps[steps <= most].round() - 1, 0).sum() <= 0.8 * np.minimum(steps, 1).sum():
            break
    longest = "" if most == np.inf else f" data.max_gap={Interval(interval.count * int(most + 0.5), interval.unit)}"
    joined = " (a step is its rows' mean, or with data.aggregate=sum their sum)" if np.mean(steps < 0.5) > 0.1 else ""
    return f"data.interval={interval}{longest}{joined}"
