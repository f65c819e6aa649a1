"""The bounds that the training series show: a ceiling that they rest on, and whether they ever fall."""

from __future__ import annotations

from typing import Literal

import numpy as np

from seqexp.errors import UserError

Bounds = tuple[float | None, float | None] | Literal["auto"]

LEAST_RISES = 12
"""So many rises and no fall are no chance."""
_LEAST_ARRIVALS = 5


def is_cumulative(series: list[np.ndarray]) -> bool:
    """Whether these [T] series rise and never fall, as a meter's readings do."""
    changes = np.concatenate([np.diff(values[~np.isnan(values)]) for values in series])
    return bool((changes >= 0).all() and np.count_nonzero(changes) >= LEAST_RISES)


def ceiling(series: list[np.ndarray]) -> float | None:
    """The highest value of these [T] series, if they keep coming back to it, far more often than to the next."""
    values = np.concatenate(series)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 2 or counts[-1] <= 2 * counts[-2]:
        return None
    top = distinct[-1]
    arrivals = sum(np.count_nonzero((own[1:] == top) & (own[:-1] < top)) for own in series)
    return float(top) if arrivals >= _LEAST_ARRIVALS else None


def rounded(values: np.ndarray, offset_K: np.ndarray) -> np.ndarray:
    """[...,K] forecasts without the digits that float32 made up, so that one at a bound of 100 is exactly 100.

    `offset` was added to them in float64.
    """
    error = np.maximum(np.abs(values - offset_K) * 2.0**-22, np.abs(values) * 2.0**-50)
    decimals = -np.ceil(np.log10(np.where(error > 0, error, 1)))
    finer, coarser = 10 ** np.maximum(decimals, 0), 10 ** np.maximum(-decimals, 0)
    return np.round(values * finer / coarser) * coarser / finer


def check_bounds(bounds: Bounds, targets: tuple[str, ...], lowest_K: np.ndarray, highest_K: np.ndarray) -> None:
    """Refuse bounds that the training data does not keep."""
    if bounds == "auto":
        return
    low = -np.inf if bounds[0] is None else bounds[0]
    high = np.inf if bounds[1] is None else bounds[1]
    if low >= high:
        raise UserError(f"task.bounds is [low,high], and {low:g} is not below {high:g}. Swap them.")
    # Values may have been read as float32.
    outside_K = (np.float32(lowest_K) < np.float32(low)) | (np.float32(highest_K) > np.float32(high))
    if outside_K.any():
        at = outside_K.argmax()
        raise UserError(
            f'"{targets[at]}" runs from {lowest_K[at]:.6g} to {highest_K[at]:.6g} in the training data, which is '
            "outside task.bounds. Widen those, with null for an open side, or correct the data."
        )
