"""A forecast's default test: long enough to score every lead, or absent."""

from __future__ import annotations

from typing import Any

import numpy as np

from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.source import Source

_MOST_TESTED = 0.25
"""The fraction of a usual series that a default test may take."""


def full_test_keys(dataset: Dataset, source: Source, horizon: int) -> dict[str, Any]:
    """The keys of `source` that make the test in `dataset` a `horizon` long, or that leave it out.

    There are none where it is long enough, is the user's own choice, or holds whole series.
    """
    is_default = getattr(source, "test_steps", 0) is None and getattr(source, "test_from", None) is None
    if not is_default or source.test or source.test_share != type(source).test_share:
        return {}
    if not any(sequence.warmup for sequence in dataset.test):
        return {}
    columns = [dataset.features.index(name) for name in dataset.forecast if name in dataset.features]
    ends = [_end(sequence, columns) for sequence in dataset.test]
    tested = [end - sequence.warmup for sequence, end in zip(dataset.test, ends, strict=True)]
    if max(tested) >= horizon:
        return {}
    lengths = [sequence.first + end for sequence, end in zip(dataset.test, ends, strict=True)]
    if horizon > _MOST_TESTED * np.median(lengths):
        return {"test_share": 0}
    if dataset.facts.get("cuts") and len(set(tested)) > 1:  # series that end apart are still cut at one time
        longest = int(np.argmax(np.multiply(lengths, np.equal(tested, max(tested)))))
        first = np.array([max(ends[longest] - horizon, 0)])
        return {"test_from": str(dataset.test[longest].shown_times(first)[0])}
    return {"test_steps": horizon}


def _end(sequence: Sequence, columns: list[int]) -> int:
    """The step after its last target. Later rows only give the known inputs' future."""
    values = sequence.values[:, columns] if columns else sequence.values
    return int(np.flatnonzero(~np.isnan(values).all(axis=1)).max(initial=-1)) + 1
