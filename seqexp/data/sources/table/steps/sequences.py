"""The steps of a table: which rows each has, and the values and sequences that they make."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.sources.table.sheet import Sheet
from seqexp.data.splits import part
from seqexp.data.time.clock import Clock, SeenZone


@dataclass(frozen=True)
class Grouping:
    """The steps of a sheet, one id after another."""

    sheet: Sheet
    ids: list[str]
    bounds: np.ndarray  # each id's first step, and then the number of steps
    breaks: np.ndarray  # as `bounds`, with the steps that follow a gap above `max_gap`
    order: np.ndarray  # the sheet's rows that belong to a step, sorted
    moments: np.ndarray  # numbers that order the steps of all ids in time
    times: Any = None  # in UTC where there are `offsets` from it
    offsets: np.ndarray | None = None
    clock: Clock = field(default_factory=Clock)
    facts: dict[str, Any] = field(default_factory=dict)
    cells: np.ndarray | None = None  # on a grid, the step of each sorted row
    aggregate: str = "mean"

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
        if self.cells is None:
            column.take(self.order, out=steps, mode="clip")  # the default mode would go through a copy
            return
        if self.aggregate == "last":
            steps[:] = self.last(column, np.nan)
            return
        no_row = 0 if self.aggregate == "sum" else np.nan
        if not self.joins_rows:
            rows, empty = self._only_rows
            column.take(rows, out=steps, mode="clip")
            steps[empty] = no_row
            return
        values = column[self.order]
        if self.aggregate in ("max", "min"):
            steps[:] = no_row
            (np.fmax if self.aggregate == "max" else np.fmin).at(steps, self.cells, values)
        else:
            present = ~np.isnan(values)
            sums = np.bincount(self.cells[present], weights=values[present], minlength=len(steps))
            counts = np.bincount(self.cells[present], minlength=len(steps))
            steps[:] = sums if self.aggregate == "sum" else sums / np.where(counts, counts, np.nan)
            steps[self.cells[counts[self.cells] == 0]] = np.nan  # no row sums to 0, but an empty cell is unknown
            if self.aggregate == "sum":  # so is the step in which a series' values end before its rows do
                rows = np.searchsorted(self.cells, self.bounds)
                after = np.maximum.reduceat(np.arange(1, len(values) + 1) * present, rows[:-1])
                steps[self.cells[after[(after > rows[:-1]) & (after < rows[1:])]]] = np.nan

    @cached_property
    def joins_rows(self) -> bool:
        """Whether any step has several rows."""
        return self.cells is not None and bool((np.diff(self.cells) == 0).any())

    @cached_property
    def _only_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Where no step has several: each step's row of the sheet, and the steps that have none."""
        rows = np.full(self.bounds[-1], -1)
        rows[self.cells] = self.order
        return rows, np.flatnonzero(rows < 0)

    def rarest(self, name: str, classes: np.ndarray, training: np.ndarray | None = None) -> np.ndarray:
        """Each step's class: of its rows' `classes` the rarest, so that a short fault is not lost in its hour.

        The run keeps how rare they are in the `training` rows, for later files.
        """
        if self.cells is None or not self.joins_rows or self.aggregate == "last":
            return self.last(classes)
        dialect, key = self.sheet.findings.dialect, f"classes of {name}"
        counts = Counter((classes if training is None else classes[training]).tolist())
        commonest = [label for label, _ in counts.most_common() if label is not None]
        if training is not None:
            dialect.setdefault(key, json.dumps(commonest))
        ranked = list(dict.fromkeys([None, *(json.loads(dialect[key]) if key in dialect else commonest), *classes]))
        ranks = {label: rank for rank, label in enumerate(ranked)}
        steps = np.zeros(self.bounds[-1], int)
        np.maximum.at(steps, self.cells, [ranks[label] for label in classes[self.order]])
        return np.array(ranked, object)[steps]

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
        rows = np.zeros(len(self.sheet), bool)
        rows[self.order] = steps if self.cells is None else steps[self.cells]
        return np.flatnonzero(rows)

    def only(self, steps: np.ndarray) -> Grouping:
        """A grid with only the steps of a mask, and their rows. An id that is left with none is gone."""
        assert self.cells is not None
        before, rows = np.r_[0, np.cumsum(steps)], steps[self.cells]
        return replace(
            self,
            ids=[name for name, count in zip(self.ids, np.diff(before[self.bounds]), strict=True) if count],
            bounds=np.unique(before[self.bounds]),
            breaks=np.unique(before[self.breaks]),
            order=self.order[rows],
            moments=self.moments[steps],
            times=self.times[steps],
            offsets=None if self.offsets is None else self.offsets[steps],
            cells=before[self.cells[rows]],
        )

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
