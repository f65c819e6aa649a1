"""The series that a run was trained and tested on: where they lie in time, and their rows, from its data files."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqexp.config.run_config import Config
from seqexp.data.dataset import Sequence
from seqexp.data.sources.table import Table
from seqexp.data.splits import Splits
from seqexp.data.time.intervals import ticks
from seqexp.data.time.timeline import times_or_positions
from seqexp.errors import UserError
from seqexp.inference.inputs import table_settings
from seqexp.runs.saved import Saved
from seqexp.tasks.numbers import NumberTask
from seqexp.tasks.task import Task
from seqexp.tracking.run import Run

FILE = "series.json"


class Extent(NamedTuple):
    """Where a series lies in time: in microseconds, in the times' own numbers, or else in positions."""

    id: str
    first: float
    fitted: float | None
    """The last value that was trained or validated on."""
    last: float


def moments(sequence: Sequence) -> np.ndarray:
    """Each step's time, as an `Extent` has it."""
    times = times_or_positions(sequence)
    return ticks(times.astype(f"{times.dtype.kind}8[us]", copy=False) if times.dtype.kind in "mM" else times)


def same_series(ids: list[str], among: list[str], table: Table | None) -> list[int | None]:
    """For each of `ids`, the place of the last one `among` these that is of the same series."""
    from seqexp.data.sources.table.history import series_key

    table = table or Table().resolved()
    keys, others = ([series_key(name, table) for name in names] for names in (ids, among))
    if not table.listed("id") and len(set(keys)) == len(set(others)) == 1:  # two files of one series differ in name
        others = [keys[0]] * len(others)
    places = {key: place for place, key in enumerate(others)}
    return [places.get(key) for key in keys]


def extents_of(task: Task, splits: Splits, table: Table | None) -> list[Extent]:
    """Those of a forecast's splits. The parts of a series have one."""
    assert isinstance(task, NumberTask)
    extents: list[Extent] = []
    for name, split in splits.items():
        places = same_series([sequence.id for sequence in split], [extent.id for extent in extents], table)
        for sequence, place in zip(split, places, strict=True):
            first, last = moments(sequence)[[0, task.last_known_step(sequence)]].tolist()
            fitted = None if name == "test" else last
            if place is None or not sequence.warmup:
                extents.append(Extent(sequence.id, first, fitted, last))
            else:
                before = extents[place]
                extents[place] = before._replace(fitted=before.fitted if fitted is None else fitted, last=last)
    return extents


def write_extents(run: Run, config: Config, task: Task, splits: Splits) -> None:
    """Store those of a forecast of a table, so that it can tell without its data which rows continue them."""
    if task.encoding.horizon and (table := table_settings(config)):
        run.write_text(FILE, json.dumps(extents_of(task, splits, table)))


def stored_extents(saved: Saved) -> list[Extent] | None:
    """Those that the run stored. A run of an earlier release has none."""
    path = saved.fetch(FILE)
    try:
        return [Extent(*row) for row in json.loads(path.read_bytes())] if path else None
    except (ValueError, TypeError):
        raise UserError(f"{saved.name} is damaged: {FILE} was altered. Resuming the run writes it again.") from None


def whole_series(saved: Saved, splits: Splits) -> list[Sequence]:
    """The run's series, with the parts that its `splits` hold joined again."""
    table = table_settings(saved.config)
    series: list[Sequence] = []
    for split in splits.values():
        places = same_series([sequence.id for sequence in split], [sequence.id for sequence in series], table)
        for later, place in zip(split, places, strict=True):
            if place is None or not later.warmup:
                series.append(replace(later, warmup=0))
            else:
                series[place] = _joined(series[place], later)
    return series


def _joined(past: Sequence, later: Sequence) -> Sequence:
    """A part's warm-up repeats the end of the part before it."""
    begin = int(np.searchsorted(moments(later), moments(past)[-1], "right"))
    by_step = {name: getattr(later, name) for name in ("values", "labels", "times")}
    joined = {
        name: np.concatenate([getattr(past, name), rows[begin:]])
        for name, rows in by_step.items()
        if rows is not None and len(rows) == len(later)
    }
    return replace(past, **joined)  # type: ignore[arg-type]
