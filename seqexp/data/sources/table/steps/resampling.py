"""Put sorted rows on a grid, less its closed times and the periods that they only partly cover."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from seqexp.base.plain_text import listing
from seqexp.data.sources.files import check_size
from seqexp.data.sources.table.steps.choices import choose_aggregate, choose_closed, doubt_sparse_grid
from seqexp.data.sources.table.steps.coverage import partly_covered
from seqexp.data.sources.table.steps.grid import slots_of
from seqexp.data.sources.table.steps.regularity import Pace
from seqexp.data.sources.table.steps.sequences import Grouping
from seqexp.data.time.clock import Clock, in_utc
from seqexp.data.time.intervals import DAY, Interval
from seqexp.errors import UserError


def on_grid(rows: Grouping, interval: Interval, pace: Pace) -> Grouping | None:
    """The steps of a grid. None if the interval was a guess, at which most steps would have no row."""
    sheet, zone, breaks, offsets = rows.sheet, rows.clock.zone, rows.breaks, rows.offsets
    source, findings = sheet.source, sheet.findings
    if np.abs(rows.moments).max() > 4e18 * interval.count:
        raise UserError(f"data.interval={interval} is too fine for the times of {sheet.name}. Raise it.")
    if _is_a_grid(rows, interval):
        return replace(rows, aggregate=choose_aggregate(sheet, pace, interval, 0))
    # Hours count from the local midnight too, but go on evenly when the clock changes.
    shift = offsets if offsets is None or rows.clock.wall else offsets[breaks[:-1]].repeat(np.diff(breaks))
    summed = source.aggregate == "sum"
    shifted = rows.times if shift is None else rows.times + shift
    slots, dating = slots_of(shifted, breaks, interval, summed)
    first = slots[breaks[:-1]]
    lengths = slots[breaks[1:] - 1] - first + 1
    starts = np.r_[0, np.cumsum(lengths)]
    series = np.arange(len(first)).repeat(np.diff(breaks))
    cells = slots + (starts[:-1] - first)[series]
    jumps = np.diff(cells)
    held = int(np.count_nonzero(jumps)) + 1
    total = lengths.sum(dtype=float)

    dated = dating(slots, series)
    closed = choose_closed(sheet, interval, dated if shift is None else dated + (offsets - shift))
    _refuse_stray_time(rows, jumps)
    if source.interval == "auto" and source.aggregate == "auto" and total > 2 * held:
        open_steps = closed.steps_by_weekday(interval, dated[0]).mean() * interval.length / DAY if closed else 1
        if total * open_steps > 2 * held:
            doubt_sparse_grid(sheet, interval, held / (total * open_steps), _longest_silence(rows, jumps))
            return None
    cure = "Raise data.interval, or skip the silences with data.max_gap."
    what = f"With data.interval={interval}, the {total:,.0f} steps of {sheet.name}"
    check_size(8 * total * len(sheet.columns), what, cure)

    piece = np.arange(len(first)).repeat(lengths)
    moments = np.arange(starts[-1]) + (first - starts[:-1])[piece]
    times = begins = dating(moments, piece)
    if shift is not None and offsets is not None:  # a step has the offset of its first row, or of the row before it
        step = np.arange(starts[-1])
        row = np.searchsorted(cells, step)
        row -= cells[row] != step
        times = in_utc(times, zone) if zone and rows.clock.wall else times - shift[row]
        offsets = zone.offsets(times) if zone else offsets[row]
    steps = replace(
        rows,
        bounds=starts[np.searchsorted(breaks, rows.bounds)],
        breaks=starts,
        moments=moments,
        times=times,
        offsets=offsets,
        clock=replace(rows.clock, closed=closed),
        cells=cells,
        aggregate=choose_aggregate(sheet, pace, interval, len(cells) - held),
    )

    kept = closed.is_open(steps.local) if closed else np.ones(starts[-1], bool)
    if left_out := np.count_nonzero(~kept[cells]):
        findings.notes.append(f"{sheet.name}: left out {left_out:,} rows at the times of data.closed.")
    if summed and len(cells) >= 1.5 * held:
        edges = np.stack([begins, dating(moments + 1, piece)])
        partial = partly_covered(shifted, cells, starts, moments, edges, pace)
        if partial.any():
            periods = listing([str(time) for time in Clock().shown(np.unique(begins[partial]))], 4)
            findings.notes.append(f"{sheet.name}: left out of the sums, for rows cover only a part of them: {periods}.")
        kept &= ~partial
    if not kept[cells].any():
        raise UserError(f"{sheet.name} has no row in an open and whole step. Check data.closed and data.interval.")
    steps = steps if kept.all() else steps.only(kept)
    _report(steps, interval)
    return steps


def _is_a_grid(rows: Grouping, interval: Interval) -> bool:
    """Whether the rows are the steps already, as most tables' are: one at each, and at the same times in all series."""
    if interval.by_calendar or rows.offsets is not None or rows.moments.dtype.kind == "f":
        return False
    if rows.sheet.source.listed("closed"):
        return False
    in_step = np.diff(rows.moments) == interval.count
    in_step[rows.bounds[1:-1] - 1] = True
    return bool(in_step.all() and np.ptp(rows.moments[rows.bounds[:-1]] % interval.count) == 0)


def _refuse_stray_time(rows: Grouping, jumps: np.ndarray) -> None:
    """A few rows that lie far from all others of their series are mistyped. `jumps` are the steps from row to row."""
    if not len(jumps):
        return
    at = int(jumps.argmax())
    piece = np.searchsorted(rows.breaks, at, "right")
    before, after = at + 1 - rows.breaks[piece - 1], rows.breaks[piece] - at - 1
    are_few = min(before, after) <= max(1, 0.01 * (before + after))
    if (
        are_few
        and jumps[at] > max(1000, 10 * (before + after))
        and jumps[at] > 100 * np.quantile(jumps, 0.5, method="lower")
    ):
        row, neighbour = (at, at + 1) if before < after else (at + 1, at)
        own, other = Clock().shown(rows.local[[row, neighbour]])
        problem = f"{own} is {jumps[at]:,} steps from the nearest other time, {other}."
        cure = "Correct it, or start a new sequence there with data.max_gap."
        raise rows.sheet.fault(rows.order[row], rows.sheet.named("time")[0], f"{problem} {cure}")


def _longest_silence(rows: Grouping, jumps: np.ndarray) -> str:
    at = int(jumps.argmax())
    ends = (f"{Clock().shown(rows.local[[row]])[0]} ({rows.sheet.place(rows.order[row])})" for row in (at, at + 1))
    return f"The longest silence is from {' to '.join(ends)}."


def _report(steps: Grouping, interval: Interval) -> None:
    """Say what the grid changed."""
    assert steps.cells is not None
    rows, count = len(steps.cells), steps.bounds[-1]
    held = np.count_nonzero(np.diff(steps.cells)) + 1
    if rows == held == count:
        return
    report = f"{steps.sheet.name}: {rows:,} rows make {count:,} steps of {interval}."
    if held < rows:
        report += f" A step holds the {steps.aggregate} of its rows (data.aggregate)."
    if held < count:
        report += f" {count - held:,} have no row, and are {'0' if steps.aggregate == 'sum' else 'missing'}."
    steps.sheet.findings.notes.append(report)
