"""From rows to steps: grouped by id, sorted by time, broken at long gaps, and put on a grid."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.data.files import check_size
from seqexp.data.sources.table.columns import named, read_ids
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, Sheet
from seqexp.data.sources.table.times import DAY, parse_span, read_times, show_span, show_time, ticks
from seqexp.errors import UserError

_MONDAY = 4 * DAY  # 5 January 1970: a grid of weeks starts on Mondays
_EARLY = 0.3
"""A row that is early for a step by less than this share of the distance to its neighbours belongs to that step."""
_IRREGULAR = 0.05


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
    times: np.ndarray | None
    cells: np.ndarray | None = None
    """On a grid, the step of each sorted row."""
    facts: dict[str, Any] | None = None

    def gather(self, column: np.ndarray, steps: np.ndarray) -> None:
        """Write each step's value into `steps`: on a grid, the mean of its rows."""
        if self.cells is None:
            column.take(self.order, out=steps, mode="clip")  # the default mode would go through a copy
            return
        values = column[self.order]
        present = ~np.isnan(values)
        cells, size = self.cells[present], self.bounds[-1]
        counts = np.bincount(cells, minlength=size)
        steps[:] = np.bincount(cells, values[present], size) / np.where(counts, counts, np.nan)

    def classes(self, column: np.ndarray) -> np.ndarray:
        """A class for each step: on a grid, the last of its rows."""
        values = column[self.order]
        if self.cells is None:
            return values
        present = np.flatnonzero(values != None)  # noqa: E711 (element by element)
        last = present[np.diff(self.cells[present], append=-1) != 0]
        steps = np.full(self.bounds[-1], None)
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
    if not (names := named(sheet, source, "time")):
        for key in ("interval", "max_gap", "time_format"):
            if getattr(source, key) is not None:
                raise UserError(f"data.{key} needs the time of each row. Name its column with data.time.")
        return Grouping(ids, bounds, bounds, order, None)

    unsorted = read_times(sheet, names, source, findings)
    within = np.ones(len(order) + 1, bool)
    within[bounds] = False
    within = within[1:-1]  # for each pair of neighbours: they have the same id
    times = unsorted[order]
    distances = np.diff(ticks(times))
    if (backwards := (distances < 0) & within).any():
        if times.dtype.kind == "m" and sheet.separator:
            raise sheet.fault(
                order[backwards.argmax() + 1],
                names[0],
                "the time of day goes back, and with no date the rows cannot be sorted. "
                "Name both columns, as in data.time=[Date,Time], or leave data.time out to keep the file's order.",
            )
        order = np.lexsort((ticks(unsorted), codes))
        times = unsorted[order]
        distances = np.diff(ticks(times))
    facts = _regularity(distances[within], times, sheet.name, source, findings)
    breaks = bounds
    if source.max_gap is not None:
        longest = parse_span(source.max_gap, "data.max_gap", times)
        breaks = np.union1d(bounds, np.flatnonzero(distances > longest * (1 + 1e-9)) + 1)
    grouping = Grouping(ids, bounds, breaks, order, times, facts=facts)
    return grouping if source.interval is None else _on_grid(grouping, times, sheet, source, findings)


def _regularity(
    distances: np.ndarray, times: np.ndarray, name: str, source: TableSettings, findings: Findings
) -> dict[str, Any]:
    moving = distances[distances > 0]
    usual = np.quantile(moving, 0.5, method="lower") if len(moving) else 0
    gaps, repeated = moving[moving > 1.5 * usual], len(distances) - len(moving)
    facts = {
        "usual_interval": show_span(usual, times) if usual else None,
        "gaps": len(gaps),
        "longest_gap": show_span(gaps.max(), times) if len(gaps) else None,
        "repeated_timestamps": repeated,
    }
    odd = len(gaps) + repeated + np.count_nonzero(moving < usual / 1.5)
    far = odd > _IRREGULAR * len(distances) or gaps.sum(dtype=float) > 0.25 * moving.sum(dtype=float)
    forgot_id = repeated > len(moving) / 2 and not source.listed("id")
    hint = " If the table holds several sequences, name their column with data.id." if forgot_id else ""
    if far and source.interval is None and source.max_gap is None:
        findings.warnings.append(
            f"The steps of {name} are far from regular: the usual interval is {facts['usual_interval']}, but "
            f"{odd:,} of {len(distances):,} differ ({len(gaps):,} gaps, {repeated:,} repeated timestamps). "
            f"data.interval puts the rows on a grid, and data.max_gap starts a new sequence after a silence.{hint}"
        )
    elif repeated:
        fate = "keep the file's order" if source.interval is None else "are averaged"
        (findings.warnings if forgot_id else findings.notes).append(
            f"{name}: {repeated:,} rows repeat a timestamp, and {fate}.{hint}"
        )
    return facts


def _on_grid(rows: Grouping, times: np.ndarray, sheet: Sheet, source: TableSettings, findings: Findings) -> Grouping:
    assert source.interval is not None
    name, width = sheet.name, len(sheet.columns)
    interval = parse_span(source.interval, "data.interval", times)
    if source.max_gap is not None and parse_span(source.max_gap, "data.max_gap", times) < interval:
        raise UserError(f"data.max_gap={source.max_gap} is shorter than data.interval={source.interval}. Raise it.")
    origin = _MONDAY if times.dtype.kind == "M" else 0
    since, breaks = ticks(times) - origin, rows.breaks
    if np.abs(since).max() > 4e18 * interval:
        raise UserError(f"data.interval={source.interval} is too fine for the times of {name}. Raise it.")
    slots = _slots(since, breaks, interval)

    first, lengths = slots[breaks[:-1]], slots[breaks[1:] - 1] - slots[breaks[:-1]] + 1
    total = lengths.sum(dtype=float)
    check_size(
        8 * total * width,
        f"With data.interval={source.interval}, the {total:,.0f} steps of {name}",
        "Raise data.interval, or skip the silences with data.max_gap.",
    )
    starts = np.r_[0, np.cumsum(lengths)]
    cells = slots + np.repeat(starts[:-1] - first, np.diff(breaks))
    _report_grid(cells, rows.order, times, sheet, source, findings)
    grid = (np.arange(starts[-1]) + np.repeat(first - starts[:-1], lengths)) * interval + origin
    return replace(
        rows,
        bounds=starts[np.searchsorted(breaks, rows.bounds)],
        breaks=starts,
        times=grid.view(times.dtype) if times.dtype.kind in "mM" else grid,
        cells=cells,
    )


def _report_grid(
    cells: np.ndarray, order: np.ndarray, times: np.ndarray, sheet: Sheet, source: TableSettings, findings: Findings
) -> None:
    """Say how many steps have no row. If most have none, a stray time or too fine an interval is the likely cause."""
    jumps = np.diff(cells)
    steps, held = int(cells[-1]) + 1, int(np.count_nonzero(jumps)) + 1
    report = (
        f"{sheet.name}: data.interval={source.interval} puts {len(cells):,} rows on {steps:,} steps, "
        f"of which {steps - held:,} have no row."
    )
    if steps <= 2 * held:
        findings.notes.append(report)
        return
    at = int(jumps.argmax())
    before, after = (f"{show_time(times[one])} ({sheet.place(order[one])})" for one in (at, at + 1))
    report += (
        f" The longest silence is from {before} to {after}. "
        "Correct a stray time, skip the silences with data.max_gap, or raise data.interval."
    )
    findings.warnings.append(report)


def _slots(since: np.ndarray, breaks: np.ndarray, interval: float) -> np.ndarray:
    """The number of the interval that each row is in, or that it is just early for: a logger's clock jitters."""
    room = np.minimum(np.diff(since, prepend=since[0], append=since[-1]), interval).astype(float)
    room[breaks] = interval
    moved = room > 0  # rows with one timestamp go together
    room = room[moved]
    early = _EARLY * np.minimum(room[:-1], room[1:])[np.cumsum(moved[:-1]) - 1]
    return (since // interval).astype(np.int64) + (interval - since % interval < early)
