"""Find the numbers that stand for no reading, such as -999, by how they behave."""

from __future__ import annotations

import re
from itertools import product

import numpy as np

_SAMPLE = 20_000
_ENDS = sorted(product(range(3), repeat=2), key=sum, reverse=True)[:-1]
"""How many of the lowest and highest values may be markers or spikes: as many as possible first."""


def likely_markers(values: np.ndarray) -> list[float]:
    """The values of a column that repeat, or are all nines, and lie further from the others than those are wide."""
    extremes = np.fmin.reduce(values), np.fmax.reduce(values)
    seen = np.unique(np.r_[values[:: len(values) // _SAMPLE + 1], extremes].astype(float))
    seen = seen[~np.isnan(seen)]
    for low, high in _ENDS:
        rest, ends = seen[low : max(len(seen) - high, 0)], [*seen[:low].tolist(), *seen[::-1][:high].tolist()]
        if len(rest) > 1 and all(_is_far(value, rest) for value in ends):
            return [value for value in ends if _is_nines(value) or np.count_nonzero(values == value) > 1]
    return []


def _is_far(value: float, rest: np.ndarray) -> bool:
    """More is asked of 0, and beside a few codes or prices; less of a negative value among positive readings."""
    doubtful = value == 0 or (len(rest) < 10 and not _is_nines(value))
    widths = 20 if doubtful else 0.05 if value < 0 <= rest[0] and len(rest) > 50 else 1
    return bool(max(rest[0] - value, value - rest[-1]) > widths * (rest[-1] - rest[0]))


def _is_nines(value: float) -> bool:
    return re.fullmatch(r"(-9|-?99)9+(\.9+)?", f"{value:.7g}") is not None
