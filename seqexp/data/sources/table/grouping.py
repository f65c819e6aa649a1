"""From rows to steps: grouped by id, sorted by time, broken at long gaps, and put on a grid."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from seqexp.data.clock import Clock, SeenZone, in_utc
from seqexp.data.files import check_size
from seqexp.data.intervals import HOUR, Interval, ticks
from seqexp.data.sources.table.columns import named, read_ids
from seqexp.data.sources.table.grid import slots_of
from seqexp.data.sources.table.regularity import clock_changes, regularity
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, Sheet
from seqexp.data.sources.table.times import read_times
from seqexp.errors import UserError


@dataclass(frozen=True)
class Grouping:
    """The steps of all ids, one id after another."""

    ids: list[str]
    bounds: np.ndarray
    """Each id's first step, and then the number of steps."""
    breaks: np.ndarray
    """As `bounds`, with the steps that follow a gap above `max_gap`."""
    order: np.ndarray
    """The sheet's rows, sorted."""
    times: Any = None
    """In UTC where there are `offsets` from it."""
    offsets: np.ndarray | None = None
    moments: Any = None
    """Numbers that order the steps of all ids in time."""
    clock: Clock | None = None
    cells: np.ndarray | None = None
    """On a grid, the step of each sorted row."""
    aggregate: str = "mean"
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def dated(self) -> bool:
        """Whether the times are dates."""
        return self.times is not None and self.times.dtype.kind == "M"

    @property
    def local(self) -> np.ndarray:
        """The times that the local clock shows."""
        return self.times if self.offsets is None else self.times + self.offsets

    def clocks(self) -> list[Clock | None]:
        """Each id's. Unless the zone is named, it is the offsets that the id's own steps show."""
        if self.offsets is None or not self.clock or self.clock.zone:
            return [self.clock] * len(self.ids)
        changes = np.union1d(self.bounds[:-1], np.flatnonzero(np.diff(self.offsets)) + 1)
        since, seen, spans = self.times[changes], self.offsets[changes], pairwise(np.searchsorted(changes, self.bounds))
        return [replace(self.clock, zone=SeenZone(since[a:b], seen[a:b])) for a, b in spans]

    def gather(self, column: np.ndarray, steps: np.ndarray) -> None:
        """Write each step's value into `steps`: on a grid, the `aggregate` of its rows."""
        if self.cells is None:
            column.take(self.order, out=steps, mode="clip")  # the default mode would go through a copy
        elif self.aggregate == "last":
            steps[:] = self.classes(column, np.nan)
        else:  # not by pandas, whose sums round in another way than those in the checksums of stored runs
            present = ~np.isnan(values := column[self.order])
            sums, counts = (np.bincount(self.cells[present], one, len(steps)) for one in (values[present], None))
            steps[:] = sums if self.aggregate == "sum" else sums / np.where(counts, counts, np.nan)
            steps[self.cells[counts[self.cells] == 0]] = np.nan  # no row sums to 0, but an empty cell is unknown

    def classes(self, column: np.ndarray, missing: Any = None) -> np.ndarray:
        """A class for each step: on a grid, the last of its rows."""
        values = column[self.order]
        if self.cells is None:
            return values
        present = np.flatnonzero((values != missing) & (values == values))
        last = present[np.diff(self.cells[present], append=-1) != 0]
        steps = np.full(self.bounds[-1], missing)
        steps[self.cells[last]] = values[last]
        return steps

    def rows(self, steps: np.ndarray) -> np.ndarray:
        """The sheet's rows, for a mask of steps."""
        rows = np.empty(len(self.order), bool)
        rows[self.order] = steps if self.cells is None else steps[self.cells]
        return np.flatnonzero(rows)


def group(sheet: Sheet, source: TableSettings, findings: Findings) -> Grouping:
    """Order the rows by id and time, and find the steps that they make."""
    ids, codes = read_ids(sheet, named(sheet, source, "id"), findings)
    order = np.argsort(codes, kind="stable")
    bounds = np.r_[0, np.cumsum(np.bincount(codes, minlength=len(ids)))]
    if source.aggregate != "mean" and source.interval is None:
        raise UserError(f"data.aggregate={source.aggregate} joins the rows of a step. Give its data.interval.")
    if not (names := named(sheet, source, "time")):
        for key in ("interval", "max_gap", "time_format"):
            if getattr(source, key) is not None:
                raise UserError(f"data.{key} needs the time of each row. Name its column with data.time.")
        return Grouping(ids, bounds, bounds, order)

    unsorted, zoned, zone = read_times(sheet, names, source, findings)
    within = np.ones(len(order) + 1, bool)
    within[bounds] = False
    within = within[1:-1]  # for each pair of neighbours: they have the same id
    for _ in ("as the file has them", "sorted"):
        distances = np.diff(ticks(times := unsorted[order]))
        changes = clock_changes(times, distances, within) if zoned is None else np.zeros(0, int)
        distances[changes] += HOUR
        if not (backwards := (distances < 0) & within).any():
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
        findings.warnings.append(
            f"{sheet.place(order[changes[0] + 1])}: the clock went back to {Clock().shown(local[changes[:1] + 1])[0]}, "
            "as at the end of summer time. The rows of the repeated hour keep the file's order."
        )
    if offsets is not None:  # a day of 23 or 25 hours is a day
        distances = np.where(distances >= 23 * HOUR, np.diff(ticks(local)), distances)
    usual, facts = regularity(local, distances, within, sheet, source, findings)
    interval = usual if source.interval is None else Interval.parse(source.interval, times)
    wall = bool(interval and interval.in_days)
    if offsets is not None and interval and interval.length > HOUR and not wall:  # as at 08:00 and 20:00 all year
        wall = bool((distances % interval.count)[within].any() > (np.diff(ticks(local)) % interval.count)[within].any())
    breaks = bounds
    if source.max_gap is not None:
        gap = Interval.parse(source.max_gap, times, "data.max_gap")
        if source.interval is not None and interval and gap.length < interval.length:
            raise UserError(f"data.max_gap={source.max_gap} is shorter than data.interval={source.interval}. Raise it.")
        silences = np.diff(gap.counted(local)) if gap.unit in ("bd", "mo") else distances
        breaks = np.union1d(bounds, np.flatnonzero(silences > gap.count * (1 + 1e-9)) + 1)
    steps = Grouping(ids, bounds, breaks, order, times, offsets, ticks(times), Clock(interval, zone, wall), facts=facts)
    steps = steps if source.interval is None else _on_grid(steps, sheet, source, findings)
    return replace(steps, times=steps.local, offsets=None) if len(changes) else steps


def _on_grid(rows: Grouping, sheet: Sheet, source: TableSettings, findings: Findings) -> Grouping:
    assert rows.clock and rows.clock.interval
    interval, zone, breaks, offsets = rows.clock.interval, rows.clock.zone, rows.breaks, rows.offsets
    if np.abs(rows.moments).max() > 4e18 * interval.count:
        raise UserError(f"data.interval={source.interval} is too fine for the times of {sheet.name}. Raise it.")
    # Hours count from the local midnight too, but go on evenly when the clock changes.
    shift = offsets if offsets is None or rows.clock.wall else offsets[breaks[:-1]].repeat(np.diff(breaks))
    summed = source.aggregate == "sum"
    slots, dating = slots_of(rows.times if shift is None else rows.times + shift, breaks, interval, summed)
    first, lengths = slots[breaks[:-1]], slots[breaks[1:] - 1] - slots[breaks[:-1]] + 1
    total, cure = lengths.sum(dtype=float), "Raise data.interval, or skip the silences with data.max_gap."
    what = f"With data.interval={source.interval}, the {total:,.0f} steps of {sheet.name}"
    check_size(8 * total * len(sheet.columns), what, cure)
    starts, piece = np.r_[0, np.cumsum(lengths)], np.arange(len(first)).repeat(lengths)
    cells = slots + np.repeat(starts[:-1] - first, np.diff(breaks))
    moments = np.arange(starts[-1]) + (first - starts[:-1])[piece]
    times = dating(moments, piece)
    if shift is not None and offsets is not None:  # a step has the offset of its first row, or of the row before it
        row = np.searchsorted(cells, step := np.arange(starts[-1]))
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
        ends = (f"{Clock().shown(rows.local[[one]])[0]} ({sheet.place(rows.order[one])})" for one in (at, at + 1))
        cure = "Correct a stray time, skip the silences with data.max_gap, or raise data.interval."
        findings.warnings.append(f"{report} The longest silence is from {' to '.join(ends)}. {cure}")
    bounds, clock = starts[np.searchsorted(breaks, rows.bounds)], rows.clock
    findings.habits.setdefault("interval", str(interval))
    return Grouping(
        rows.ids, bounds, starts, rows.order, times, offsets, moments, clock, cells, source.aggregate, rows.facts
    )
