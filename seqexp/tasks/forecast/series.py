"""What a forecaster fits on its training series: the values of its `auto` keys, and the scale of its targets."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from seqexp.base.bounds import Count, Fraction
from seqexp.data.dataset import Dataset, blocks
from seqexp.data.encoding import Encoding
from seqexp.data.scaling import Scale
from seqexp.errors import UserError
from seqexp.tasks.forecast.bounds import Bounds, ceiling, check_bounds, is_cumulative
from seqexp.tasks.forecast.covariates import Covariate, covariate, covariate_effects, regressor
from seqexp.tasks.forecast.new_series import HEAD_STEPS, Beginning, beginning, launched_after, newest_series
from seqexp.tasks.forecast.seasonality import choose_context, choose_season, logarithm_gain, sampled_series

COLUMN = "task.channels"
"""The feature that tells a lane which target column it holds."""
_FAR_FROM_ZERO = 1_000
"""In standard deviations. Such a mean is taken off, or float32 would round the series' changes away."""


@dataclass(frozen=True, kw_only=True)
class SeriesKeys:
    """How a forecast reads its series' history.

    Args:
        context: Number of recent values that the model reads at each step. `auto` takes the largest of 32 steps, four
            seasons, seven horizons (up to 336 steps) and two of the longest calendar cycle. It takes less for short
            series, and never more than 512.
        scale: Standardise by each step's context (`rolling`), or by the training set (`global`).
        transform: `log` applies an asinh transform, which allows zeros. `auto` uses it for positive series whose
            variation grows with their level.
        channels: `apart` forecasts each target column as a separate series, with shared weights. Generators always use
            `together`.
        mase_season: The period that scales `mase` and `scaled_pinball`. `auto` ignores `task.season`, so a sweep's
            trials stay comparable.
        simulated: Fraction of lanes that train on simulated series. `auto` uses more when there is less real data. See
            docs/forecasts.md#short-histories.
        full_test: Extend a default test set that is shorter than the horizon, or drop it if that is impossible.
        new_series: Also train on the first two seasons of each series, so that new series get realistic intervals. See
            docs/forecasts.md#new-series.
        bounds: Clip forecasts to `[low,high]`, with null for no bound. `auto` keeps a series that was never negative at
            or above 0, and respects a ceiling that the data rests on.
    """

    context: Count | Literal["auto"] = "auto"
    scale: Literal["rolling", "global"] = "rolling"
    transform: Literal["auto", "none", "log"] = "auto"
    channels: Literal["apart", "together"] = "apart"
    mase_season: Count | Literal["auto"] = "auto"
    simulated: Fraction | Literal["auto"] = 0.0
    full_test: bool = False
    new_series: bool = True
    bounds: Bounds = "auto"


@dataclass(frozen=True, kw_only=True)
class SeriesFit:
    """What a forecaster keeps in its encoding's `extra`.

    The encoding's `target_scale` only changes the unit, for one mean and standard deviation would round a small series
    away beside a large one. The model does the rest.
    """

    season: int
    mase_season: int
    context: int
    rolling: bool
    apart: bool
    asinh_scales: tuple[float, ...]
    """Under a logarithm, each target's: x becomes asinh(x / scale), which takes 0 and below too. Otherwise empty."""
    means: tuple[float, ...]
    """Of each target in training, as the model sees it. A global scale uses these, and a series with no value yet."""
    deviations: tuple[float, ...]
    interval: tuple[Any, ...]
    """The count and the unit of the usual time between training steps. Without times it is empty."""
    effects: tuple[float, ...]
    """What 1 more of each covariate's regressor adds to the logarithm of each target in turn. Empty if all are 0."""
    signed: tuple[bool, ...]
    """Whether every training series of each target went below 0. Then any series may. Empty where none did."""
    cumulative: bool
    """No training series ever fell, so the frame is of the increments."""
    bounds_given: bool
    has_mean: bool
    """Quantiles come with a mean. A run that was stored without one has none of the following either."""
    bounds: tuple[tuple[float | None, float | None], ...]
    """Of each target, in the data's units: those that were given, or else any ceiling of the training series."""
    covariates: tuple[Covariate, ...]
    beginnings: tuple[Beginning, ...]
    launched_after: str | None
    """The training data's first time, where many series begin later."""

    @classmethod
    def of(cls, encoding: Encoding) -> SeriesFit:
        """Read it from a forecaster's encoding."""
        values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in encoding.extra.items()}
        values["covariates"] = tuple(Covariate(*fields) for fields in values["covariates"])
        values["beginnings"] = tuple(Beginning(*fields) for fields in values["beginnings"])
        return cls(**values)


def lane_columns(encoding: Encoding) -> np.ndarray:
    """[lanes, F']: what each lane takes of a step's features, behind which stand the lanes' numbers, from 1."""
    count, targets = len(encoding.features), encoding.target_features or []
    if not SeriesFit.of(encoding).apart or len(targets) == 1:
        return np.arange(count)[None]
    others = sorted(set(range(count)) - set(targets))
    return np.array([[at, *others, count + lane] for lane, at in enumerate(targets)])


def lane_encoding(encoding: Encoding) -> Encoding:
    """The encoding of one lane. Where the targets are apart, it has one of them, and the feature `COLUMN`."""
    columns = lane_columns(encoding)
    if len(columns) == 1:
        return encoding
    own = columns[0, :-1].tolist()
    scale = encoding.input_scale.select(own)
    return replace(
        encoding,
        features=(*(encoding.features[at] for at in own), COLUMN),
        input_scale=Scale(np.r_[scale.mean, 0], np.r_[scale.deviation, 1]),
        targets=encoding.targets[:1],
        target_scale=encoding.target_scale.select([0]),
        categories=encoding.categories | {COLUMN: encoding.targets},
    )


def fit_series(keys: SeriesKeys, season: int | Literal["auto"], plain: Encoding, dataset: Dataset) -> Encoding:
    """Add to the `plain` encoding of a horizon what the `keys` ask for, and what `dataset` shows."""
    columns = plain.target_features
    if columns is None:
        raise UserError(
            f"task=forecast reads its targets' history, so it needs {', '.join(plain.targets[:10])} among the inputs. "
            "Add it to data.features, or use task=next_step."
        )
    if keys.scale == "rolling" and keys.context == 1:
        raise UserError("task.scale=rolling measures the context, and task.context=1 is a single value. Raise it.")
    series = sampled_series(dataset, columns)
    own_season = choose_season(dataset, series)
    season = own_season if season == "auto" else season
    context = (
        choose_context(dataset, season, plain.horizon, bool(keys.simulated)) if keys.context == "auto" else keys.context
    )
    lowest, least_positive, highest = _ranges(dataset, columns)
    check_bounds(keys.bounds, plain.targets, lowest, highest)
    cumulative = keys.scale == "rolling" and context > 2 and is_cumulative(series)
    if keys.transform == "log" and lowest.min() < 0:
        raise UserError(
            f'task.transform=log needs targets that are never negative, and "{plain.targets[lowest.argmin()]}" '
            f"goes down to {lowest.min():.6g}. Use task.transform=none."
        )
    log = keys.transform == "log"
    if keys.transform == "auto":
        log = bool(lowest.min() > 0 and not cumulative and logarithm_gain(series, season) > 0)
    # A generator's columns come step by step, and cannot go to lanes that are read at different times.
    apart = keys.channels == "apart" and not dataset.stream
    unit = _unit(plain.target_scale, apart, log)
    asinh_scales = np.where(np.isfinite(least_positive), least_positive / 2 / unit.deviation, 1.0)
    seen = (unit.apply(block[:, columns]) for block in blocks(sequence.values for sequence in dataset.train))
    levels = Scale.fit((np.arcsinh(block / asinh_scales) if log else block for block in seen), len(columns))
    proportional = (lowest >= 0) & (unit.mean == 0) & (not cumulative)
    covariates, effects = _covariates(plain, dataset, np.flatnonzero(proportional), season)
    interval = dataset.interval
    fit = SeriesFit(
        season=season,
        mase_season=own_season if keys.mase_season == "auto" else keys.mase_season,
        context=context,
        rolling=keys.scale == "rolling",
        apart=apart,
        asinh_scales=tuple(asinh_scales.tolist()) if log else (),
        means=tuple(levels.mean.tolist()),
        deviations=tuple(levels.deviation.tolist()),
        interval=(np.asarray(interval.count).item(), interval.unit) if interval else (),
        effects=tuple(effects.ravel().tolist()) if effects.any() else (),
        signed=_signed(dataset, columns, lowest),
        cumulative=cumulative,
        bounds_given=keys.bounds != "auto",
        has_mean=True,
        bounds=tuple(_bounds(keys.bounds, dataset, at, top) for at, top in zip(columns, highest, strict=True)),
        covariates=covariates,
        beginnings=(),
        launched_after=launched_after(dataset.train),
    )
    if keys.new_series:
        fit = replace(fit, beginnings=_beginnings(fit, dataset, columns, unit, plain.horizon))
    mean, deviation = plain.input_scale.mean.copy(), plain.input_scale.deviation.copy()
    mean[columns], deviation[columns] = unit.mean, unit.deviation
    for name, read in zip(dataset.known, covariates, strict=True):
        if read.kind != "plain":  # ratios are taken, so 0 stays where it is
            mean[plain.features.index(name)] = 0
    return replace(plain, input_scale=Scale(mean, deviation), target_scale=unit, known=dataset.known, extra=asdict(fit))


def bound_notes(targets: tuple[str, ...], fit: SeriesFit) -> list[str]:
    """The bounds that the training data showed, in words."""
    notes = ["No training series ever falls, so they are forecast by their increments."] if fit.cumulative else []
    ceilings = [f"{name} at {high:g}" for name, (_, high) in zip(targets, fit.bounds, strict=False) if high is not None]
    if ceilings and not fit.bounds_given:
        notes.append(f"The data rests on a ceiling, which forecasts keep to: {', '.join(ceilings[:10])}.")
    return notes


def _covariates(
    plain: Encoding, dataset: Dataset, targets: np.ndarray, season: int
) -> tuple[tuple[Covariate, ...], np.ndarray]:
    """How each known input is read, and [K,N]: its effect on the targets at these places."""
    covariates, regressors = [], {}
    for at, name in enumerate(dataset.known):
        place = plain.features.index(name)
        series = sampled_series(dataset, [place])
        lowest, _, highest = _ranges(dataset, [place])
        read = covariate(series, lowest.item(), highest.item(), name in plain.categories)
        covariates.append(read)
        if read.kind != "plain":
            regressors[at] = [regressor(values, read.kind) for values in series]
        elif len(plain.categories.get(name, ())) in (0, 2):  # a category needs two levels
            regressors[at] = [plain.input_scale.select([place]).apply(values).astype(float) for values in series]
    effects = np.zeros((len(plain.targets), len(dataset.known)))
    if regressors:
        known = [np.stack(own, axis=1) for own in zip(*regressors.values(), strict=True)]
        for at in targets:
            series = sampled_series(dataset, [plain.features.index(plain.targets[at])])
            effects[at, list(regressors)] = covariate_effects(series, known, season)
    return tuple(covariates), effects


def _bounds(asked: Bounds, dataset: Dataset, column: int, highest: float) -> tuple[float | None, float | None]:
    if asked != "auto":
        return asked
    return None, float(highest) if ceiling(sampled_series(dataset, [column])) == highest else None


def _beginnings(
    fit: SeriesFit, dataset: Dataset, columns: list[int], unit: Scale, horizon: int
) -> tuple[Beginning, ...]:
    newest, beginnings = newest_series(dataset.train, fit.launched_after, len(columns)), []
    for at, column in enumerate(columns):
        series = [unit.select([at]).apply(sequence.values[:HEAD_STEPS, column]) for sequence in newest]
        asinh_scale = fit.asinh_scales[at] if fit.asinh_scales else None
        beginnings.append(beginning(series, fit.context, horizon, asinh_scale, fit.cumulative))
    return tuple(beginnings)


def _signed(dataset: Dataset, columns: list[int], lowest: np.ndarray) -> tuple[bool, ...]:
    """For each target, whether every training series goes below 0."""
    signed = lowest < 0
    for sequence in dataset.train:
        if not signed.any():
            return ()
        signed &= (sequence.values[:, columns] < 0).any(axis=0)
    return tuple(signed.tolist())


def _ranges(dataset: Dataset, columns: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's lowest training value, its lowest above 0, and its highest."""
    lowest = positive = np.full(len(columns), np.inf)
    highest = -lowest
    for block in blocks(sequence.values for sequence in dataset.train):
        values = block[:, columns]
        lowest, highest = np.fmin(lowest, np.fmin.reduce(values)), np.fmax(highest, np.fmax.reduce(values))
        positive = np.fmin(positive, np.where(values > 0, values, np.inf).min(axis=0))
    return lowest, positive, highest


def _unit(scale: Scale, shared: bool, log: bool) -> Scale:
    """The scale that brings the targets near 1, and leaves their 0 where it is. Lanes that are apart share theirs."""
    mean, deviation = scale.mean, scale.deviation
    if shared:
        spread = np.sqrt(np.mean(deviation**2) + np.var(mean))
        mean, deviation = np.full_like(mean, mean.mean()), np.full_like(mean, spread)
    far = (np.abs(mean) > _FAR_FROM_ZERO * deviation) & (not log)
    return Scale(np.where(far, mean, 0.0), deviation)
