"""Two factors that are set after training: on the width of all intervals, and on the means of rare values."""

from __future__ import annotations

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.scaling import Scale
from seqexp.tasks.forecast.mean import is_rare
from seqexp.tasks.forecast.series import SeriesFit
from seqexp.tasks.numbers import NumberTask
from seqexp.tasks.task import Predictor

ENOUGH_HORIZONS = 50
"""Of validation steps, in all series. Forecasts that overlap share their errors, so a horizon is one observation."""
_PRIOR_EVENTS = 5
_FACTORS = np.geomspace(1 / 4, 4, 281)


def interval_factor(task: NumberTask, predictor: Predictor, valid: list[Sequence]) -> float:
    """The factor on each quantile's distance from the median. The less `valid` shows, the nearer it stays to 1."""
    horizons = sum(len(sequence) - sequence.warmup for sequence in valid) * task.lanes / task.encoding.horizon
    if horizons < ENOUGH_HORIZONS:
        return 1.0
    series = SeriesFit.of(task.encoding)
    scales, unit = series.asinh_scales, task.lane_encoding.target_scale
    allowed, needed_F = 0.0, np.zeros(len(_FACTORS) + 1)
    for window, outputs_TBK in predictor.windows(valid):
        quantiles = predictor.head.quantiles_of(outputs_TBK[window.scored])
        truth_NK, levels = window.scored_targets, sorted(quantiles)
        can_pass = {level: _can_pass(series, unit, quantiles[level], level) & ~np.isnan(truth_NK) for level in levels}
        if scales:  # the factor acts on the logarithms
            truth_NK = np.arcsinh(truth_NK / min(scales))
            quantiles = {level: np.arcsinh(values / min(scales)) for level, values in quantiles.items()}
        median_NK, width_NK = quantiles[0.5], quantiles[levels[-1]] - quantiles[levels[0]]
        for level in sorted({levels[0], levels[-1]} - {0.5}):
            gap_NK = quantiles[level] - median_NK
            used = can_pass[level] & (gap_NK != 0)
            # A side counts by its part of the width. A slow seller's lower one is next to nothing, and tells as little.
            weights = np.abs(gap_NK[used]) / width_NK[used]
            places = np.searchsorted(_FACTORS, (truth_NK - median_NK)[used] / gap_NK[used])
            needed_F += np.bincount(places, weights, len(needed_F))
            allowed += min(level, 1 - level) * float(weights.sum())
    if not allowed:
        return 1.0
    misses_F = needed_F.sum() - np.cumsum(needed_F)[:-1]
    factor = _FACTORS[misses_F <= allowed].min(initial=_FACTORS[-1])
    return float(factor ** (horizons / (horizons + ENOUGH_HORIZONS)))


def rare_mean_factor(task: NumberTask, predictor: Predictor, real: list[Sequence]) -> float:
    """The factor with which the means of rare values sum to the `real` ones. A few of those keep it near 1.

    Simulated series have a mix of rates of their own, towards which the mean is drawn.
    """
    truth = forecast = events = 0.0
    for window, outputs_TBK in predictor.windows(real):
        outputs_NK, truth_NK = outputs_TBK[window.scored], window.scored_targets
        mean_NK = predictor.head.columns(outputs_NK)["mean"]
        used = is_rare(predictor.head.quantiles_of(outputs_NK)[0.5], mean_NK) & ~np.isnan(truth_NK)
        truth, forecast = truth + float(truth_NK[used].sum()), forecast + float(mean_NK[used].sum())
        events += np.count_nonzero(truth_NK[used]) / task.encoding.horizon
    return (truth / forecast) ** (events / (events + _PRIOR_EVENTS)) if truth > 0 else 1.0


def _can_pass(series: SeriesFit, unit: Scale, quantile_NK: np.ndarray, level: float) -> np.ndarray:
    """Where the truth can lie beyond a quantile. It cannot where that rests on a bound, however narrow the rest is."""
    if series.cumulative and level < 0.5:  # its bound is the latest value
        return np.zeros(quantile_NK.shape, bool)
    bounds = {0.0, *(bound for own in series.bounds for bound in own if bound is not None)}
    return ~np.isin(quantile_NK, unit.apply(np.array([*bounds])[:, None]))
