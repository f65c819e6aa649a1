"""Score a held-out table behind the training series that it continues."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings
from seqexp.data.splits import WARMUP
from seqexp.data.time.intervals import Interval, ticks

_LONGEST_BREAK = 100
"""A file that begins more steps than this after a series' end does not continue it."""


def with_history(
    sequences: list[Sequence], earlier: list[Sequence], source: TableSettings, key: str, findings: Findings
) -> list[Sequence]:
    """Put the steps of `earlier` before each sequence that continues one of them."""
    latest = {_series(one, source): one for one in earlier}
    own = ({_series(one, source) for one in split if not one.warmup} for split in (earlier, sequences))
    if not source.listed("id") and all(len(names) == 1 for names in own):
        latest = {sequences[0].id: earlier[-1]}  # two files of one series have different names
    joined = [_continued(latest[one.id], one, source) if one.id in latest else one for one in sequences]
    if not (count := sum(one.warmup > 0 for one in joined)):
        return sequences
    report = f"{count:,} of the {len(sequences):,} series of {key} continue those of the training data"
    findings.notes.append(f"{report}, and are scored with that history.")
    return joined


def _series(sequence: Sequence, source: TableSettings) -> str:
    return sequence.id if source.max_gap is None else re.sub(r"#\d+#*$", "", sequence.id)


def _continued(past: Sequence, later: Sequence, source: TableSettings) -> Sequence:
    """`later` behind the steps of `past`, if it begins soon after them. On a grid, the steps between are missing."""
    between: Any = ()
    if past.times is not None and later.times is not None:
        if past.times.dtype.kind != later.times.dtype.kind or later.times[0] <= past.times[-1]:
            return later
        silence = np.diff(ticks(np.r_[past.times[-1], later.times[0]]))[0]
        interval = past.clock.interval if past.clock else None
        longest = _LONGEST_BREAK * (interval.length if interval else np.inf)
        if silence > (longest if source.max_gap is None else 1.05 * Interval.parse(source.max_gap, past.times).length):
            return later
        between = past.times[:0]
        if source.interval is not None and interval and silence > 1.5 * interval.length:
            between = past.times_at(len(past) + np.arange(int(silence / interval.length) + 1))
            between = between[ticks(between) + interval.length / 2 < ticks(later.times)[0]]
    head = max(len(past) - WARMUP, 0)

    def joined(before: Any, after: Any) -> Any:
        gap = np.full((len(between), after.shape[1]), np.nan)
        return np.concatenate([before[head:], gap, after])

    return replace(
        later,
        values=joined(past.values, later.values),
        labels=None if later.labels is None else joined(past.labels, later.labels),
        times=None if past.times is None else np.concatenate([past.times[head:], between, later.times]),
        warmup=len(past) - head + len(between),
        first=past.first + head,
        earlier=np.concatenate([one for one in (past.earlier, past.values[:head]) if one is not None]),
    )
