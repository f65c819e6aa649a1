"""A forecast's metrics. Each is made of sums over the forecasts, so that any group of them can be scored."""

from __future__ import annotations

import numpy as np

SUMS = ("count", "error", "absolute", "squared", "size", "relative", "scaled", "pinball", "intervals", "covered")


def terms(truth: np.ndarray, quantiles: dict[float, np.ndarray], scales: np.ndarray) -> dict[str, np.ndarray]:
    """What each forecast adds to each of `SUMS`. The point forecast is the quantile 0.5. A missing truth adds 0."""
    predicted, low, high = quantiles[0.5], quantiles[min(quantiles)], quantiles[max(quantiles)]
    errors, sizes = predicted - truth, np.abs(predicted) + np.abs(truth)
    misses = ((level, truth - values) for level, values in quantiles.items())
    pinball = sum(miss * (level - (miss < 0)) for level, miss in misses) / len(quantiles)
    found = {
        "count": 1,
        "error": errors,
        "absolute": np.abs(errors),
        "squared": errors**2,
        "size": np.abs(truth),
        "relative": 200 * np.abs(errors) / np.where(sizes > 0, sizes, 1),
        "scaled": np.abs(errors) / scales,
        "pinball": pinball / scales,
        "intervals": len(quantiles) > 1,
        "covered": (low <= truth) & (truth <= high),
    }
    is_scored = ~np.isnan(errors)
    return {name: np.where(is_scored, found[name], 0) for name in SUMS}


def scores(sums: np.ndarray) -> dict[str, np.ndarray]:
    """The metrics, from an array whose first axis is that of `SUMS`. One with nothing to divide by is NaN."""
    total = dict(zip(SUMS, sums, strict=True))

    def ratio(name: str, divisor: str = "count") -> np.ndarray:
        return total[name] / np.where(total[divisor] > 0, total[divisor], np.nan)

    return {
        "rmse": np.sqrt(ratio("squared")),
        "mae": ratio("absolute"),
        "smape": ratio("relative"),
        "mase": ratio("scaled"),
        "scaled_pinball": ratio("pinball"),
        "wape": ratio("absolute", "size"),
        "bias": ratio("error", "size"),
        "coverage": ratio("covered", "intervals"),
    }
