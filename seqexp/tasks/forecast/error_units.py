"""The unit in which a forecaster's errors become anomaly scores, so that a small series can score as a large one."""

from __future__ import annotations

import numpy as np

_LEAST_CHANGES = 8
"""The mean of fewer is so uncertain that ordinary errors would score as anomalies."""
_ROUNDING = 1e-12
"""A mean change below this fraction of the training data's standard deviation is only rounding."""


def changes_so_far(values_TK: np.ndarray, season: int, flat_K: np.ndarray) -> np.ndarray:
    """[T,K]: at each step, the mean absolute change over a season in the values up to that step.

    It is NaN until there are enough changes, and `flat_K` for as long as they are all 0, but for rounding.
    """
    changes_TK = np.full(values_TK.shape, np.nan)
    changes_TK[season:] = np.abs(values_TK[season:] - values_TK[:-season])
    counts_TK = np.cumsum(~np.isnan(changes_TK), axis=0)
    means_TK = np.nancumsum(changes_TK, axis=0) / np.maximum(counts_TK, 1)
    return np.where(counts_TK < _LEAST_CHANGES, np.nan, np.where(means_TK > _ROUNDING * flat_K, means_TK, flat_K))
