"""Fit a forecaster's encoding: settle its `auto` keys, and measure its targets."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from seqexp.base.bounds import Count
from seqexp.data.dataset import Dataset, blocks
from seqexp.data.encoding_kinds import ForecastEncoding
from seqexp.data.scaling import Scale
from seqexp.errors import UserError
from seqexp.tasks.forecast import seasonality as choices
from seqexp.tasks.forecast.covariates import steady_effects
from seqexp.tasks.forecast.task import SeriesEncoding

_FAR_FROM_ZERO = 1_000
"""In deviations. Such a mean is taken off, or float32 would round the series' changes away."""


@dataclass(frozen=True, kw_only=True)
class SeriesKeys:
    """The keys of `task` with which a forecast reads its series' history.

    Args:
        season: A forecast's period in steps. `auto` is the calendar's shortest cycle (a day, a week, a year); without
            dates, the first lag at which the series clearly repeat; or else 1.
        context: The values of a forecast's target that each step reads, its own among them. null is 1, or `auto` under
            a rolling scale. `auto` is four seasons, seven horizons (up to 336), two of the calendar's longest cycles or
            32, whichever is most, cut to half a usual series and to whole seasons. It is at least one season, and at
            most 512.
        scale: A forecast's scale: `rolling` measures each step's context, and `global` the training data.
        transform: `log` forecasts in logarithms, bent near 0 so that 0 is allowed. `auto` takes it for positive series
            whose changes grow with their level.
        channels: `apart` forecasts each target column as a series of its own, with shared weights. A generator's stay
            together.
    """

    season: Count | Literal["auto"] = "auto"
    context: Count | Literal["auto"] | None = None
    scale: Literal["global", "rolling"] = "global"
    transform: Literal["none", "log", "auto"] = "none"
    channels: Literal["together", "apart"] = "together"

    @property
    def series_keys(self) -> list[str]:
        """Those of these keys that are set."""
        return [one.name for one in fields(SeriesKeys) if getattr(self, one.name) != one.default]


def fit_series(keys: SeriesKeys, plain: ForecastEncoding, dataset: Dataset) -> SeriesEncoding:
    """Widen a `plain` forecast by the `keys`, and by what `dataset` shows."""
    if (columns := plain.target_features) is None:
        raise UserError(
            f"A forecast that reads its history needs {', '.join(plain.targets[:10])} among the inputs. "
            "Add it to data.features."
        )
    if keys.scale == "rolling" and keys.context == 1:
        raise UserError("task.scale=rolling measures the context, and task.context=1 is a single value. Raise it.")
    series, (lowest, least_positive) = choices.sampled_series(dataset, columns), _lowest(dataset, columns)
    season = choices.choose_season(dataset, series) if keys.season == "auto" else keys.season
    context = keys.context or ("auto" if keys.scale == "rolling" else 1)
    context = choices.choose_context(dataset, season, plain.horizon) if context == "auto" else context
    if keys.transform == "log" and lowest.min() < 0:
        raise UserError(
            f'task.transform=log needs targets that are never negative, and "{plain.targets[lowest.argmin()]}" '
            f"goes down to {lowest.min():.6g}. Use task.transform=none."
        )
    log = keys.transform == "log" or (
        keys.transform == "auto" and lowest.min() > 0 and choices.logarithm_gain(series, season) > 0
    )
    # A generator's columns come step by step, and cannot go to lanes that are read at different times.
    apart = keys.channels == "apart" and not dataset.stream
    unit = _unit(plain.target_scale, apart, log)
    knees = np.where(np.isfinite(least_positive), least_positive / 2 / unit.deviation, 1.0)
    seen = (unit.apply(block[:, columns]) for block in blocks(one.values for one in dataset.train))
    levels = Scale.fit((np.arcsinh(block / knees) if log else block for block in seen), len(columns))
    mean, deviation = plain.input_scale.mean.copy(), plain.input_scale.deviation.copy()
    mean[columns], deviation[columns] = unit.mean, unit.deviation
    proportional = (lowest >= 0) & (unit.mean == 0)
    effects = _effects(plain, dataset, np.flatnonzero(proportional), season)
    own: dict[str, Any] = {one.name: getattr(plain, one.name) for one in fields(plain)}
    own |= {"input_scale": Scale(mean, deviation), "target_scale": unit}
    return SeriesEncoding(
        **own,
        season=season,
        context=context,
        rolling=keys.scale == "rolling",
        apart=apart,
        known=dataset.known,
        knees=tuple(knees.tolist()) if log else (),
        means=tuple(levels.mean.tolist()),
        deviations=tuple(levels.deviation.tolist()),
        interval=(np.asarray(interval.count).item(), interval.unit) if (interval := dataset.interval) else (),
        effects=tuple(effects.ravel().tolist()) if effects.any() else (),
        signed=_signed(dataset, columns, lowest),
    )


def _effects(plain: ForecastEncoding, dataset: Dataset, targets: np.ndarray, season: int) -> np.ndarray:
    """[K,N]: the steady effect of each known input on the targets at these places. A category needs two levels."""
    effects = np.zeros((len(plain.targets), len(dataset.known)))
    if numbers := [at for at, name in enumerate(dataset.known) if len(plain.categories.get(name, ())) in (0, 2)]:
        places = [plain.features.index(dataset.known[at]) for at in numbers]
        scale, columns = plain.input_scale.select(places), [choices.sampled_series(dataset, [at]) for at in places]
        known = [scale.apply(np.stack(own, axis=1)).astype(float) for own in zip(*columns, strict=True)]
        for at in targets:
            series = choices.sampled_series(dataset, [plain.features.index(plain.targets[at])])
            effects[at, numbers] = steady_effects(series, known, season)
    return effects


def _signed(dataset: Dataset, columns: list[int], lowest: np.ndarray) -> tuple[bool, ...]:
    """For each target, whether every training series goes below 0."""
    signed = lowest < 0
    for one in dataset.train:
        if not signed.any():
            return ()
        signed &= (one.values[:, columns] < 0).any(axis=0)
    return tuple(signed.tolist())


def _lowest(dataset: Dataset, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each target's lowest training value, and its lowest above 0."""
    lowest = positive = np.full(len(columns), np.inf)
    for block in blocks(one.values for one in dataset.train):
        values = block[:, columns]
        lowest = np.fmin(lowest, np.fmin.reduce(values))
        positive = np.fmin(positive, np.where(values > 0, values, np.inf).min(axis=0))
    return lowest, positive


def _unit(scale: Scale, shared: bool, log: bool) -> Scale:
    """The scale that brings the targets near 1, and leaves their 0 where it is. Lanes that are apart share theirs."""
    mean, deviation = scale.mean, scale.deviation
    if shared:
        spread = np.sqrt(np.mean(deviation**2) + np.var(mean))
        mean, deviation = np.full_like(mean, mean.mean()), np.full_like(mean, spread)
    far = (np.abs(mean) > _FAR_FROM_ZERO * deviation) & (not log)
    return Scale(np.where(far, mean, 0.0), deviation)
