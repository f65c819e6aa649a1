"""From rows to steps: grouped by id, sorted by time, broken at long gaps, and put on a grid."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from seqexp.data.sources.table.cells.times import read_times
from seqexp.data.sources.table.cells.words import read_ids
from seqexp.data.sources.table.sheet import Sheet
from seqexp.data.sources.table.steps.choices import (
    choose_interval,
)
from seqexp.data.sources.table.steps.regularity import clock_changes, find_copies, measure_pace
from seqexp.data.sources.table.steps.resampling import on_grid
from seqexp.data.sources.table.steps.sequences import Grouping
from seqexp.data.time.clock import Clock
from seqexp.data.time.intervals import HOUR, Interval, ticks
from seqexp.errors import UserError


def group(sheet: Sheet) -> Grouping:
    """Order the rows by id and time, and find the steps that they make."""
    source, findings = sheet.source, sheet.findings
    ids, codes = read_ids(sheet, sheet.named("id"))
    order = np.argsort(codes, kind="stable")
    bounds = np.r_[0, np.cumsum(np.bincount(codes, minlength=len(ids)))]
    names = sheet.named("time")
    if names:
        steps, interval = _in_time(sheet, names, ids, codes, bounds, order)
    else:
        for key in ("interval", "max_gap", "time_format"):
            if getattr(source, key) not in (None, "auto", "none"):
                raise UserError(f"data.{key} needs the time of each row. Name its column with data.time.")
        steps, interval = Grouping(sheet, ids, bounds, bounds, order, np.arange(len(order))), None
    if not interval and not findings.doubts:
        if source.aggregate not in ("auto", "mean"):
            raise UserError(f"data.aggregate={source.aggregate} joins the rows of a step. Give its data.interval.")
        if source.listed("closed"):
            raise UserError("data.closed takes steps out of a grid. Give its data.interval.")
    taken = {
        "interval": interval.setting if interval else "none",
        "closed": list(steps.clock.closed.entries),
        "aggregate": steps.aggregate,
    }
    for key, value in taken.items():
        if getattr(source, key) == "auto":
            findings.decide(key, value)
    return steps


def _in_time(
    sheet: Sheet, names: list[str], ids: list[str], codes: np.ndarray, bounds: np.ndarray, order: np.ndarray
) -> tuple[Grouping, Interval | None]:
    """The steps of rows whose time is in the columns `names`, and the interval of their grid, if they get one."""
    source, findings = sheet.source, sheet.findings
    with_copies = bounds, order
    unsorted, zoned, zone = read_times(sheet, names)
    within = np.ones(len(order) + 1, bool)
    within[bounds] = False
    within = within[1:-1]  # for each pair of neighbours: they have the same id
    for _ in ("as the file has them", "sorted"):
        times = unsorted[order]
        distances = np.diff(ticks(times))
        if np.count_nonzero((distances < 0) & within) > 3 * np.count_nonzero((distances > 0) & within):
            order = len(order) - 1 - np.argsort(codes[::-1], kind="stable")  # newest first, so also among equal times
            times = unsorted[order]
            distances = np.diff(ticks(times))
        changes = clock_changes(times, distances, within) if zoned is None else np.zeros(0, int)
        distances[changes] += HOUR
        backwards = (distances < 0) & within
        if not backwards.any():
            break
        if times.dtype.kind == "m" and sheet.separator:
            cure = "Name both columns, as in data.time=[Date,Time], or keep the file's order with data.time=none."
            problem = f"the time of day goes back, and with no date the rows cannot be sorted. {cure}"
            raise sheet.fault(order[backwards.argmax() + 1], names[0], problem)
        order = order[np.lexsort((ticks(times), codes[order]))]
    local, offsets = (times, None) if zoned is None else (times + zoned[order], zoned[order])
    if len(changes):  # until the steps are made, the times are those of a zone whose clock goes back
        back = np.bincount(changes + 1, minlength=len(times)).cumsum()
        offsets = (back[bounds[:-1]].repeat(np.diff(bounds)) - back) * np.timedelta64(HOUR, "us")
        times = local - offsets
        findings.notes.append(
            f"{sheet.place(order[changes[0] + 1])}: the clock went back to {Clock().shown(local[changes[:1] + 1])[0]}, "
            "as at the end of summer time. The rows of the repeated hour keep the file's order."
        )
    if offsets is not None:  # a day of 23 or 25 hours is a day
        distances = np.where(distances >= 23 * HOUR, np.diff(ticks(local)), distances)
    copies = find_copies(sheet, order, distances, within) if source.interval != "none" else np.zeros(0, int)
    if len(copies):
        once = np.delete(local, copies), np.delete(distances, copies - 1), np.delete(within, copies - 1)
        if measure_pace(sheet, *once).steady:
            local, distances, within = once
            order, times = np.delete(order, copies), np.delete(times, copies)
            offsets = None if offsets is None else np.delete(offsets, copies)
            bounds = bounds - np.searchsorted(copies, bounds)
    pace = measure_pace(sheet, local, distances, within)
    grid = choose_interval(sheet, pace, times)

    breaks = bounds
    if source.max_gap is not None:
        gap = Interval.parse(source.max_gap, times, "data.max_gap")
        if grid and gap.length < grid.length:
            raise UserError(f"data.max_gap={source.max_gap} is shorter than data.interval={grid}. Raise it.")
        silences = np.diff(gap.counted(local)) if gap.by_calendar else distances
        breaks = np.union1d(bounds, np.flatnonzero(silences > gap.count * (1 + 1e-9)) + 1)

    def timed(interval: Interval | None) -> Grouping:
        wall = bool(interval and interval.in_days)
        if offsets is not None and interval and interval.length > HOUR and not wall:  # as at 08:00 and 20:00 all year
            in_utc, in_local = distances[within], np.diff(ticks(local))[within]
            wall = bool((in_utc % interval.count).any() and not (in_local % interval.count).any())
        clock = Clock(interval, zone, wall)
        return Grouping(sheet, ids, bounds, breaks, order, ticks(times), times, offsets, clock, pace.facts)

    steps = on_grid(timed(grid), grid, pace) if grid else None
    if len(order) < len(sheet):
        if steps is None:  # with no grid, each row is a step
            return _in_time(replace(sheet, source=replace(source, interval="none")), names, ids, codes, *with_copies)
        findings.notes.append(f"{sheet.name}: skipped {len(copies):,} copies of other rows.")
    if steps is None:
        steps, grid = timed(pace.usual), None
        if repeated := pace.facts["repeated_timestamps"]:
            findings.notes.append(f"{sheet.name}: {repeated:,} rows repeat a timestamp, and each is a step.")
    if pace.usual and "interval" not in findings.dialect:
        findings.dialect["pace"] = str(pace.usual) if pace.steady else "events"
    if steps.clock.interval:
        findings.dialect.setdefault("interval", str(steps.clock.interval))
    return replace(steps, times=steps.local, offsets=None) if len(changes) else steps, grid
