"""Score a held-out table behind the training series that it continues."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.sources.table.cells.words import loose
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings
from seqexp.data.splits import WARMUP
from seqexp.data.time.intervals import Interval, ticks

LONGEST_BREAK = 100
"""A file that begins more steps than this after a series' end does not continue it."""


def with_history(
    sequences: list[Sequence], earlier: list[Sequence], source: TableSettings, key: str, findings: Findings
) -> list[Sequence]:
    """Put the steps of `earlier` before each sequence that continues one of them."""
    latest = {_series_id(sequence.id, source): sequence for sequence in earlier}
    if not source.listed("id") and _is_one_series(earlier, source) and _is_one_series(sequences, source):
        latest = {sequences[0].id: earlier[-1]}  # two files of one series have different names
    if source.spelling == "loose" and source.listed("id"):
        spellings = {loose(name): name for name in latest}
        sequences = [replace(sequence, id=spellings.get(loose(sequence.id), sequence.id)) for sequence in sequences]
    matched = sum(sequence.id in latest for sequence in sequences)
    if not matched or (earlier[0].times is None) != (sequences[0].times is None):
        return sequences
    if sequences[0].times is None and source.history != "ids" and not _is_horizon(sequences, latest, source):
        findings.notes.append(
            f"{key} has no times to show that it continues the training data, so it is scored alone. "
            "If it does, name data.time, or set data.history=ids."
        )
        return sequences
    joined = [
        continued(latest[sequence.id], sequence, source) if sequence.id in latest else sequence
        for sequence in sequences
    ]
    if count := sum(sequence.warmup > 0 for sequence in joined):
        findings.notes.append(
            f"{count:,} of the {len(sequences):,} series of {key} continue those of the training data, "
            "and are scored with that history. data.history=false scores them alone."
        )
    return joined


def series_key(name: str, source: TableSettings) -> str:
    """What the ids of one series have in common, in any of its pieces and spellings."""
    name = _series_id(name, source)
    return loose(name) if source.spelling == "loose" and source.listed("id") else name


def _series_id(name: str, source: TableSettings) -> str:
    """Without the #2 of a piece that follows a long gap."""
    return name if source.max_gap is None else re.sub(r"#\d+#*$", "", name)


def _is_one_series(split: list[Sequence], source: TableSettings) -> bool:
    return len({_series_id(sequence.id, source) for sequence in split if not sequence.warmup}) == 1


def _is_horizon(sequences: list[Sequence], latest: dict[str, Sequence], source: TableSettings) -> bool:
    """Whether a wide table is like a competition's test: the same few steps for every training series, by name."""
    ids = {sequence.id for sequence in sequences}
    are_row_numbers = not source.listed("id") and all(name.rpartition("/")[2].isdecimal() for name in ids)
    if source.layout != "wide" or are_row_numbers or ids != latest.keys():
        return False
    lengths = {len(sequence) for sequence in sequences}
    return len(lengths) == 1 and max(lengths) < max(past.first + len(past) for past in latest.values())


def continued(past: Sequence, later: Sequence, source: TableSettings, most: int = WARMUP) -> Sequence:
    """`later` behind at `most` so many steps of `past`, if it begins soon after. On a grid, those between are empty."""
    between: Any = ()
    if past.times is not None and later.times is not None:
        if past.times.dtype.kind != later.times.dtype.kind or later.times[0] <= past.times[-1]:
            return later
        ends = np.r_[past.times[-1], later.times[0]]
        gap = np.diff(ticks(ends))[0]
        interval = past.clock.interval if past.clock else None
        longest_gap = LONGEST_BREAK * (interval.length if interval else np.inf)
        if past.clock and past.clock.closed:  # a night or a weekend is no break
            longest_gap += gap - np.diff(past.clock.closed.open_time(past.clock.local(ends)))[0]
        if source.max_gap is not None:
            longest_gap = 1.05 * Interval.parse(source.max_gap, past.times).length
        if gap > longest_gap:
            return later
        between = past.times[:0]
        if source.has_grid and interval and gap > 1.5 * interval.length:
            between = past.times_at(len(past) + np.arange(int(gap / interval.length) + 1))
            between = between[ticks(between) + interval.length / 2 < ticks(later.times)[0]]
    head = max(len(past) - most, 0)

    def joined(before: Any, after: Any) -> Any:
        missing = np.full((len(between), after.shape[1]), np.nan)
        return np.concatenate([before[head:], missing, after])

    return replace(
        later,
        values=joined(past.values, later.values),
        labels=None if later.labels is None else joined(past.labels, later.labels),
        times=None if past.times is None else np.concatenate([past.times[head:], between, later.times]),
        warmup=len(past) - head + len(between),
        first=past.first + head,
        earlier=np.concatenate([values for values in (past.earlier, past.values[:head]) if values is not None]),
    )
