"""Divide a table's steps among the splits.

The splits are made before any feature is read, so that the choice of features can rest on training rows alone.
Until then a sequence is an outline: its `values` are the numbers of its steps.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.sources.table.grouping import Grouping
from seqexp.data.sources.table.times import show_time, ticks
from seqexp.data.splits import Splits, cut_points, part
from seqexp.errors import UserError


def outlines(grouping: Grouping, labels: np.ndarray | None) -> list[Sequence]:
    """One for each id."""
    steps, times = np.arange(grouping.bounds[-1]), grouping.times
    return [
        Sequence(name, steps[a:b], None if labels is None else labels[a:b], None if times is None else times[a:b])
        for name, (a, b) in zip(grouping.ids, pairwise(grouping.bounds.tolist()), strict=True)
    ]


def cut_in_time(
    whole: list[Sequence], times: np.ndarray | None, shares: dict[str, float]
) -> tuple[Splits, dict[str, str]]:
    """The splits, and the time at which each held-out one begins. Without times, each sequence is cut by its steps."""
    splits: Splits = {name: [] for name in ("train", *shares)}
    cuts = None if times is None else _cut_times(times, shares)
    ends = np.cumsum([1 - sum(shares.values()), *shares.values()])[:-1]
    for sequence in whole:
        if sequence.times is not None and cuts is not None:
            places = np.searchsorted(sequence.times, cuts).tolist()
        elif len(whole) == 1:
            places = [begin for begin, _ in cut_points(len(sequence), shares, "steps", least=2).values()][1:]
        else:
            places = np.round(ends * len(sequence)).astype(int).tolist()
        for name, (begin, end) in zip(splits, pairwise([0, *places, len(sequence)]), strict=True):
            if begin < end:
                splits[name].append(part(sequence, begin, end))
    if empty := [name for name, sequences in splits.items() if not sequences]:
        raise UserError(
            f"data.split=time leaves no {empty[0]} steps: the sequences are too short. Use data.split=sequence."
        )
    return splits, {} if cuts is None else dict(zip(shares, map(show_time, cuts), strict=True))


def _cut_times(times: np.ndarray, shares: dict[str, float]) -> np.ndarray:
    """The times that give each split its share of the steps; or of the timestamps, where too many steps share one."""
    ordered = np.sort(ticks(times))
    starts = [begin for begin, _ in cut_points(len(ordered), shares, "steps", least=2).values()]
    if len(set(ordered[starts].tolist())) < len(starts):
        ordered = np.unique(ordered)
        starts = [begin for begin, _ in cut_points(len(ordered), shares, "different times").values()]
    return ordered[starts[1:]].view(times.dtype)


def filled_in(sequences: list[Sequence], grouping: Grouping, values: np.ndarray) -> list[Sequence]:
    """Outlines with their values, and broken at long gaps. An id's later pieces are called ID#2, ID#3, ..."""
    taken = set(grouping.ids)
    return [piece for outline in sequences for piece in _pieces(outline, grouping, values, taken)]


def _pieces(outline: Sequence, grouping: Grouping, values: np.ndarray, taken: set[str]) -> Iterator[Sequence]:
    breaks, head = grouping.breaks, int(outline.values[0])
    scored, end = head + outline.warmup, head + len(outline)
    own, first, last = np.searchsorted(breaks, [head - outline.first, scored, end - 1], side="right") - 1
    for piece in range(first, last + 1):
        name = outline.id if piece == own else f"{outline.id}#{piece - own + 1}"
        while piece != own and name in taken:
            name += "#"
        a, b = max(int(breaks[piece]), head), min(int(breaks[piece + 1]), end)
        labels, times = (None if one is None else one[a - head : b - head] for one in (outline.labels, outline.times))
        yield Sequence(name, values[a:b], labels, times, warmup=max(scored - a, 0), first=a - int(breaks[piece]))
