"""Put the series of a split in time together again, so that each is clustered once, and whole."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.limits import check_fits


def rejoined(splits: dict[str, list[Sequence]]) -> dict[str, list[Sequence]]:
    """The splits, with each part that continues an earlier split's sequence moved onto the end of that one."""
    series: dict[str, list[list[Sequence]]] = {name: [] for name in splits}
    latest: dict[str, list[Sequence]] = {}
    for name, sequences in splits.items():
        for sequence in sequences:
            parts = latest.get(sequence.id)
            if parts and parts[-1].first + len(parts[-1]) == sequence.first + sequence.warmup:
                parts.append(sequence)
            else:
                latest[sequence.id] = [sequence]
                series[name].append(latest[sequence.id])
    copied = sum(part.values.nbytes for parts in latest.values() if len(parts) > 1 for part in parts)
    check_fits(copied, "The whole series", "Choose one split, as with split=test.")
    return {name: [_joined(*parts) for parts in found] for name, found in series.items()}


def _joined(head: Sequence, *later: Sequence) -> Sequence:
    if not later:
        return head

    def steps(field: str) -> np.ndarray | None:
        """A field that has no row for each step, such as one label for the sequence, is the last part's."""
        if any(getattr(part, field) is None or len(getattr(part, field)) != len(part) for part in (head, *later)):
            return getattr(later[-1], field)
        return np.concatenate([getattr(head, field), *(getattr(part, field)[part.warmup :] for part in later)])

    values = steps("values")
    assert values is not None
    return replace(head, values=values, labels=steps("labels"), times=steps("times"))
