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
from seqexp.data.splits import Splits, cut_points, part
from seqexp.errors import UserError


def outlines(grouping: Grouping, labels: np.ndarray | None) -> list[Sequence]:
    """One for each id."""
    columns = np.arange(grouping.bounds[-1]), labels, grouping.times
    return [
        Sequence(name, *(None if one is None else one[a:b] for one in columns), clock=clock)  # type: ignore[arg-type,misc]
        for name, clock, (a, b) in zip(grouping.ids, grouping.clocks(), pairwise(grouping.bounds.tolist()), strict=True)
    ]


def by_shares(grouping: Grouping, ends: np.ndarray, shares: dict[str, float], together: bool) -> dict[str, np.ndarray]:
    """Where each held-out split begins among each id's first `ends` steps: at one time for all, if `together`."""
    starts, lengths = grouping.bounds[:-1], np.diff(grouping.bounds)
    if not together and len(ends) > 1:
        shares_before = np.cumsum([1 - sum(shares.values()), *shares.values()])
        return {name: np.round(share * ends).astype(int) for name, share in zip(shares, shares_before, strict=False)}
    if not together:
        return {name: np.array(span[:1]) for name, span in cut_points(ends[0], shares, "steps", least=2).items()}
    moments = grouping.moments
    ordered = np.sort(
        moments[np.arange(len(moments)) < (starts + ends).repeat(lengths)] if any(ends < lengths) else moments
    )
    spans = cut_points(len(ordered), shares, "steps", least=2)
    if len({ordered[begin] for begin, _ in spans.values()}) < len(spans):  # too many steps share a time
        spans = cut_points(len(ordered := np.unique(ordered)), shares, "different times")
    return {name: np.add.reduceat(moments < ordered[spans[name][0]], starts, dtype=int) for name in shares}


def cut(whole: list[Sequence], begins: dict[str, np.ndarray], ends: np.ndarray) -> Splits:
    """Each sequence's parts. Its steps from `ends` on make no part of their own, and stay with the last split."""
    splits: Splits = {name: [] for name in ("train", *begins)}
    for sequence, *places in zip(whole, *(one.tolist() for one in (*begins.values(), ends)), strict=True):
        for name, begin, end, kept in zip(splits, [0, *places], places, [*places[:-1], len(sequence)], strict=False):
            if begin < end:
                splits[name].append(part(sequence, begin, kept))
    if empty := [name for name, sequences in splits.items() if not sequences]:
        raise UserError(
            f"data.split=time leaves no {empty[0]} steps: the sequences are too short. Use data.split=sequence."
        )
    return splits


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
        earlier = values[breaks[piece] : a]
        yield Sequence(
            name, values[a:b], labels, times, max(scored - a, 0), len(earlier), clock=outline.clock, earlier=earlier
        )
