"""From rows to steps: grouped by id, sorted by time, broken at long gaps, and put on a grid."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.sources.files import check_size
from seqexp.data.sources.table.cells.times import read_times
from seqexp.data.sources.table.cells.words import read_ids
from seqexp.data.sources.table.sheet import Sheet
from seqexp.data.sources.table.steps.grid import slots_of
from seqexp.data.sources.table.steps.regularity import clock_changes, regularity
from seqexp.data.splits import part
from seqexp.data.time.clock import Clock, SeenZone, in_utc
from seqexp.data.time.intervals import HOUR, Interval, ticks
from seqexp.errors import UserError


@dataclass(frozen=True)
class Grouping:
    """The steps of a sheet, one id after another."""

    sheet: Sheet
    ids: list[str]
    bounds: np.ndarray  # each id's first step, and then the number of steps
    breaks: np.ndarray  # as `bounds`, with the steps that follow a gap above `max_gap`
    order: np.ndarray  # the sheet's rows, sorted
    moments: np.ndarray  # numbers that order the steps of all ids in time
    times: Any = None  # in UTC where there are `offsets` from it
    offsets: np.ndarray | None = None
    clock: Clock = field(default_factory=Clock)
    facts: dict[str, Any] = field(default_factory=dict)
    cells: np.ndarray | None = None  # on a grid, the step of each sorted row

    @property
    def dated(self) -> bool:
        """Whether the times are dates."""
        return self.times is not None and self.times.dtype.kind == "M"

    @property
    def local(self) -> np.ndarray:
        """The times that the local clock shows."""
        return self.times if self.offsets is None else self.times + self.offsets

    @cached_property
    def clocks(self) -> list[Clock]:
        """Each id's. Unless the zone is named, it is the offsets that the id's own steps show."""
        if self.offsets is None or self.clock.zone:
            return [self.clock] * len(self.ids)
        changes = np.union1d(self.bounds[:-1], np.flatnonzero(np.diff(self.offsets)) + 1)
        since, seen = self.times[changes], self.offsets[changes]
        spans = pairwise(np.searchsorted(changes, self.bounds))
        return [replace(self.clock, zone=SeenZone(since[a:b], seen[a:b])) for a, b in spans]

    def shown(self, step: int) -> str:
        """A step's time, for a message."""
        return str(self.clocks[np.searchsorted(self.bounds, step, "right") - 1].shown(self.times[[step]])[0])

    def before(self, ends: np.ndarray) -> np.ndarray:
        """A mask of each id's steps before its step among `ends`."""
        return np.tile([True, False], len(ends)).repeat(np.c_[ends - self.bounds[:-1], self.bounds[1:] - ends].ravel())

    def first_after(self, steps: np.ndarray) -> np.ndarray:
        """The reverse of `before`: each id's first step after those of a mask."""
        return self.bounds[:-1] + np.add.reduceat(steps, self.bounds[:-1], dtype=int)

    def gather(self, column: np.ndarray, steps: np.ndarray) -> None:
        """Write each step's value into `steps`: on a grid, the `aggregate` of its rows."""
        aggregate = self.sheet.source.aggregate
        if self.cells is None:
            column.take(self.order, out=steps, mode="clip")  # the default mode would go through a copy
        elif aggregate == "last":
            steps[:] = self.last(column, np.nan)
        else:
            values = column[self.order]
            present = ~np.isnan(values)
            sums = np.bincount(self.cells[present], weights=values[present], minlength=len(steps))
            counts = np.bincount(self.cells[present], minlength=len(steps))
            steps[:] = sums if aggregate == "sum" else sums / np.where(counts, counts, np.nan)
            steps[self.cells[counts[self.cells] == 0]] = np.nan  # no row sums to 0, but an empty cell is unknown

    def last(self, column: np.ndarray, missing: Any = None) -> np.ndarray:
        """Each step's value: on a grid, the last that its rows have."""
        values = column[self.order]
        if self.cells is None:
            return values
        steps = np.full(self.bounds[-1], missing)
        present = (values != missing) & (values == values)
        steps[self.cells[present]] = values[present]  # of several for one step, NumPy keeps the last
        return steps

    def rows(self, steps: np.ndarray) -> np.ndarray:
        """The sheet's rows, for a mask of steps."""
        rows = np.empty(len(self.order), bool)
        rows[self.order] = steps if self.cells is None else steps[self.cells]
        return np.flatnonzero(rows)

    def sequences(self, values: np.ndarray, labels: Any, begins: np.ndarray, ends: np.ndarray) -> list[Sequence]:
        """Each id's steps from `begins` to `ends`, broken at long gaps. Its later pieces are called ID#2, ID#3, ..."""
        owners = np.searchsorted(self.bounds, self.breaks[:-1], "right") - 1
        taken = set(self.ids)
        found = []
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)
        for own, place, (a, b) in zip(owners, places, pairwise(self.breaks.tolist()), strict=True):
            begin, end = max(int(begins[own]), a), min(int(ends[own]), b)
            if begin < end:
                name = f"{self.ids[own]}#{place + 1}" if place else self.ids[own]
                while place and name in taken:
                    name += "#"
                marks, times = (None if array is None else array[a:b] for array in (labels, self.times))
                piece = Sequence(name, values[a:b], marks, times, clock=None if times is None else self.clocks[own])
                found.append(part(piece, begin - a, end - a))
        return found


def group(sheet: Sheet) -> Grouping:
    """Order the rows by id and time, and find the steps that they make."""
    source = sheet.source
    ids, codes = read_ids(sheet, sheet.named("id"))
    order = np.argsort(codes, kind="stable")
    bounds = np.r_[0, np.cumsum(np.bincount(codes, minlength=len(ids)))]
    if source.aggregate not in ("auto", "mean") and not source.has_grid:
        raise UserError(f"data.aggregate={source.aggregate} joins the rows of a step. Give its data.interval.")
    names = sheet.named("time")
    if not names:
        for key in ("interval", "max_gap", "time_format"):
            if getattr(source, key) not in (None, "auto", "none"):
                raise UserError(f"data.{key} needs the time of each row. Name its column with data.time.")
        return Grouping(sheet, ids, bounds, bounds, order, np.arange(len(order)))

    unsorted, zoned, zone = read_times(sheet, names)
    within = np.ones(len(order) + 1, bool)
    within[bounds] = False
    within = within[1:-1]  # for each pair of neighbours: they have the same id
    for _ in ("as the file has them", "sorted"):
        times = unsorted[order]
        distances = np.diff(ticks(times))
        changes = clock_changes(times, distances, within) if zoned is None else np.zeros(0, int)
        distances[changes] += HOUR
        backwards = (distances < 0) & within
        if not backwards.any():
            break
        if times.dtype.kind == "m" and sheet.separator:
            cure = "Name both columns, as in data.time=[Date,Time], or leave data.time out to keep the file's order."
            problem = f"the time of day goes back, and with no date the rows cannot be sorted. {cure}"
            raise sheet.fault(order[backwards.argmax() + 1], names[0], problem)
        order = np.lexsort((ticks(unsorted), codes))
    local, offsets = (times, None) if zoned is None else (times + zoned[order], zoned[order])
    if len(changes):  # until the steps are made, the times are those of a zone whose clock goes back
        back = np.bincount(changes + 1, minlength=len(times)).cumsum()
        offsets = (back[bounds[:-1]].repeat(np.diff(bounds)) - back) * np.timedelta64(HOUR, "us")
        times = local - offsets
        sheet.findings.warnings.append(
            f"{sheet.place(order[changes[0] + 1])}: the clock went back to {Clock().shown(local[changes[:1] + 1])[0]}, "
            "as at the end of summer time. The rows of the repeated hour keep the file's order."
        )
    if offsets is not None:  # a day of 23 or 25 hours is a day
        distances = np.where(distances >= 23 * HOUR, np.diff(ticks(local)), distances)
    usual, facts = regularity(sheet, local, distances, within)
    interval = usual if not source.has_grid else Interval.parse(source.interval, times)
    wall = bool(interval and interval.in_days)
    if offsets is not None and interval and interval.length > HOUR and not wall:  # as at 08:00 and 20:00 all year
        wall = bool((distances % interval.count)[within].any() > (np.diff(ticks(local)) % interval.count)[within].any())
    breaks = bounds
    if source.max_gap is not None:
        gap = Interval.parse(source.max_gap, times, "data.max_gap")
        if source.has_grid and interval and gap.length < interval.length:
            raise UserError(f"data.max_gap={source.max_gap} is shorter than data.interval={source.interval}. Raise it.")
        silences = np.diff(gap.counted(local)) if gap.unit in ("bd", "mo") else distances
        breaks = np.union1d(bounds, np.flatnonzero(silences > gap.count * (1 + 1e-9)) + 1)
    clock = Clock(interval, zone, wall)
    steps = Grouping(sheet, ids, bounds, breaks, order, ticks(times), times, offsets, clock, facts)
    steps = steps if not source.has_grid or not interval else _on_grid(steps, interval)
    return replace(steps, times=steps.local, offsets=None) if len(changes) else steps


def _on_grid(rows: Grouping, interval: Interval) -> Grouping:
    sheet, zone, breaks, offsets = rows.sheet, rows.clock.zone, rows.breaks, rows.offsets
    source, findings = sheet.source, sheet.findings
    if np.abs(rows.moments).max() > 4e18 * interval.count:
        raise UserError(f"data.interval={source.interval} is too fine for the times of {sheet.name}. Raise it.")
    # Hours count from the local midnight too, but go on evenly when the clock changes.
    shift = offsets if offsets is None or rows.clock.wall else offsets[breaks[:-1]].repeat(np.diff(breaks))
    summed = source.aggregate == "sum"
    slots, dating = slots_of(rows.times if shift is None else rows.times + shift, breaks, interval, summed)
    first = slots[breaks[:-1]]
    lengths = slots[breaks[1:] - 1] - first + 1
    total = lengths.sum(dtype=float)
    cure = "Raise data.interval, or skip the silences with data.max_gap."
    what = f"With data.interval={source.interval}, the {total:,.0f} steps of {sheet.name}"
    check_size(8 * total * len(sheet.columns), what, cure)
    starts = np.r_[0, np.cumsum(lengths)]
    piece = np.arange(len(first)).repeat(lengths)
    cells = slots + np.repeat(starts[:-1] - first, np.diff(breaks))
    moments = np.arange(starts[-1]) + (first - starts[:-1])[piece]
    times = dating(moments, piece)
    if shift is not None and offsets is not None:  # a step has the offset of its first row, or of the row before it
        step = np.arange(starts[-1])
        row = np.searchsorted(cells, step)
        row -= cells[row] != step
        times = in_utc(times, zone) if zone and rows.clock.wall else times - shift[row]
        offsets = zone.offsets(times) if zone else offsets[row]

    jumps = np.diff(cells)
    held = np.count_nonzero(jumps) + 1
    report = f"data.interval={source.interval} puts {len(cells):,} rows on {starts[-1]:,} steps"
    report = f"{sheet.name}: {report}, of which {starts[-1] - held:,} have no row."
    if starts[-1] <= 2 * held or (summed and starts[-1] > 2 * jumps.max()):
        findings.notes.append(report)
    else:
        at = int(jumps.argmax())
        ends = (f"{Clock().shown(rows.local[[row]])[0]} ({sheet.place(rows.order[row])})" for row in (at, at + 1))
        cure = "Correct a stray time, skip the silences with data.max_gap, or raise data.interval."
        findings.warnings.append(f"{report} The longest silence is from {' to '.join(ends)}. {cure}")
    findings.dialect.setdefault("interval", str(interval))
    bounds = starts[np.searchsorted(breaks, rows.bounds)]
    return replace(rows, bounds=bounds, breaks=starts, moments=moments, times=times, offsets=offsets, cells=cells)
