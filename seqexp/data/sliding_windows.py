"""Sequences that are sliding windows of a longer series. Held out at random, they would share most of their steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.splits import Splits, by_sequence, equal_rows, in_time, last_label
from seqexp.errors import UserError

_SAMPLE = 64
_LEAST_PAIRS = 4
_LEAST_OVERLAP = 3
"""Series that count upwards share a step or two by chance."""
_MANY_SERIES = 10
"""Of so many series, whole ones are held out."""


def find_overlap(windows: list[Sequence]) -> int:
    """The steps that most sequences share with the next one, or 0. Windows in another order are refused."""
    length = len(windows[0])
    if len(windows) <= _LEAST_PAIRS or length < 3 or any(len(window) != length for window in windows):
        return 0
    sample = np.unique(np.linspace(0, len(windows) - 2, _SAMPLE).astype(int)).tolist()
    found: Counter[int] = Counter()
    for index in sample:
        found.update(_overlaps(windows[index].values, windows[index + 1].values))
    varying = sum(_varies(windows[index].values) for index in sample)
    usual = [overlap for overlap, count in found.items() if count >= max(0.6 * varying, _LEAST_PAIRS)]
    if usual:
        return max(usual) if max(usual) >= min(_LEAST_OVERLAP, length - 1) else 0
    if _are_shuffled(windows, sample):
        raise UserError(
            "The sequences of data.train are overlapping windows of a longer series, and are not in its order. "
            "Held-out ones would share their steps with training. Save them in the order of time, or give the series "
            "itself. To split them at random all the same, set data.overlap=0."
        )
    return 0


def series_edges(windows: list[Sequence], overlap: int) -> np.ndarray:
    """The first window of each series, and then the count of all. A series ends where the next window is another's."""
    breaks = [
        index
        for index in range(1, len(windows))
        if not _equal(windows[index - 1].values[-overlap:], windows[index].values[:overlap])
    ]
    return np.array([0, *breaks, len(windows)])


def split_windows(
    windows: list[Sequence], overlap: int, edges: np.ndarray, fractions: Mapping[str, float], seed: int, stratify: bool
) -> Splits:
    """Hold out whole series, or the last windows of each behind a gap, so that no two splits share a step."""
    starts, ends = edges[:-1], edges[1:]
    if len(starts) >= _MANY_SERIES:
        classes = [last_label(windows[start]) for start in starts] if stratify else None
        spans = by_sequence(starts, ends, fractions, seed, classes)
    else:
        length = min(map(len, windows))
        if overlap >= length:
            raise UserError(f"data.overlap={overlap} is not below the sequences' length of {length} steps. Lower it.")
        gap = (length - 1) // (length - overlap)
        without_gaps = np.maximum(ends - gap * len(fractions), starts)
        spans = in_time(starts, without_gaps, fractions, unit="windows that share no step")
        spans = {name: (first + gap * at, last + gap * at) for at, (name, (first, last)) in enumerate(spans.items())}
    return {
        name: [window for first, last in zip(*span, strict=True) for window in windows[first:last]]
        for name, span in spans.items()
    }


def _overlaps(earlier: np.ndarray, later: np.ndarray) -> list[int]:
    """Each count of steps with which `earlier` ends and `later` begins. A constant stretch is no evidence."""
    strides = 1 + np.flatnonzero(equal_rows(earlier[1:-1], later[0]) & equal_rows(earlier[2:], later[1:2]))
    counts = (len(earlier) - strides[:_SAMPLE]).tolist()
    return [count for count in counts if _equal(earlier[-count:], later[:count]) and _varies(later[:count])]


def _are_shuffled(windows: list[Sequence], sample: list[int]) -> bool:
    """Whether most windows hold the first half of another. Where many begin alike, that would be chance."""
    length = len(windows[0])
    half = max(length // 2, 2)
    heads = {hash(window.values[:half].tobytes()) for window in windows}
    if len(heads) < 0.9 * len(windows):
        return False
    strides = sorted({*range(1, min(length - half, _SAMPLE) + 1), length // 4, length - half} - {0})
    found: Counter[int] = Counter()
    for index in sample:
        parts = {stride: windows[index].values[stride : stride + half] for stride in strides}
        found.update(stride for stride, part in parts.items() if hash(part.tobytes()) in heads and _varies(part))
    return max(found.values(), default=0) >= max(len(sample) / 2, _LEAST_PAIRS)


def _varies(values: np.ndarray) -> bool:
    return not equal_rows(values, values[0]).all()


def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one, other, equal_nan=True)
