"""How the training series began, which is all that is known of a series with few values or none."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from seqexp.data.dataset import Sequence

FIRST_LEVELS = (np.arange(40) + 0.5) / 40
"""The levels of the quantiles that are kept of first values."""
FEW_VALUES = 32
"""A context with fewer takes a part of its scale from how the training series began."""
_ENOUGH_SERIES = 10
_SERIES, HEAD_STEPS = 1_000, 5_000
"""At most so many series are looked at, and steps of each."""


class Beginning(NamedTuple):
    """Of one target."""

    relative_spread: float
    """How far a usual series strays from its first value in its first context (the RMS), as a fraction of its size."""
    least_spread: float
    """That of the smallest series. It is for one that begins at 0, and so shows no size."""
    first_values: list[float]
    """The quantiles of what series had in their first horizon, at `FIRST_LEVELS`."""


def launched_after(train: list[Sequence]) -> str | None:
    """The data's first time, if enough series begin later. Those are launches, and the rest were only cut off there."""
    starts = [sequence.times[0] for sequence in train if len(sequence) and sequence.times is not None]
    earliest = min(starts, default=None)
    return str(earliest) if sum(start > earliest for start in starts) >= _ENOUGH_SERIES else None


def is_new(sequence: Sequence, after: str | None) -> bool:
    """Whether a training series shows how new ones begin. Without launches `after` a time, all must serve."""
    return len(sequence) > 0 and (sequence.times is None or str(sequence.times[0]) != after)


def newest_series(train: list[Sequence], after: str | None, targets: int) -> list[Sequence]:
    """Those that are new, or an even sample of very many."""
    chosen = [sequence for sequence in train if is_new(sequence, after)]
    return chosen[:: 1 + len(chosen) // max(_SERIES // targets, _ENOUGH_SERIES)]


def beginning(
    series: list[np.ndarray], context: int, horizon: int, asinh_scale: float | None, cumulative: bool
) -> Beginning:
    """Measure the heads of [T] series. Spreads are of what a frame measures: maybe logarithms, and maybe increments."""
    heads = [values[~np.isnan(values)].astype(float) for values in series]
    contexts = [head[:context] if asinh_scale is None else np.arcsinh(head[:context] / asinh_scale) for head in heads]
    contexts = [np.diff(own) for own in contexts] if cumulative else contexts
    varying = [own for own in contexts if len(own) and np.ptp(own) > 0]
    spreads = np.array([np.sqrt(np.mean((own - own[0]) ** 2)) for own in varying] or [0.0])
    sizes = [1.0 if asinh_scale else np.sqrt(np.mean(own**2)) for own in varying] or [1.0]
    # A few series' first values say too little about another's. All that they have had says more.
    first = np.concatenate([head[:horizon] for head in heads] if len(heads) >= _ENOUGH_SERIES else heads)
    return Beginning(
        relative_spread=float(np.median(spreads / sizes)),
        least_spread=float(np.quantile(spreads, 0.05)),
        first_values=np.quantile(first if len(first) else [0.0], FIRST_LEVELS).tolist(),
    )
