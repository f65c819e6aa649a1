"""Covariates, the inputs that are known in advance: their levels, their multiplicative effects, and plans of them.

A promotion in the context would shift its mean and swell its deviation, and pass for a season. Undoing that takes a
network more data than most forecasters have. So the effect is measured by regression, divided out of the history,
and put back at each lead. It is a factor, for no one amount suits a mall, a kiosk and a shop that is closed.
"""

from __future__ import annotations

from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.time.calendar import LEVELS
from seqexp.errors import UserError

_SIGNIFICANT = 5.0
"""In standard errors. A smaller effect is left to the network."""
_LEAST_GAIN = 0.1
"""The mean fraction by which the effects must lessen a series' changes, unless many series agree on a gain."""
_MANY_SERIES, _AGREED = 8, 3.0
"""So many series agree if their mean gain exceeds this many of its standard errors."""
_PRICE_LIKE = 0.25
"""A positive input whose logarithm varies less than this in a series is a level with small changes, as a price is."""
_FAR = 10
"""A planned value is refused if it is so many times the largest so far, or that fraction of the smallest."""


class Covariate(NamedTuple):
    """How one known input is read."""

    kind: str
    """`plain`: standardised, alike in all series. `log`: as the logarithm of its ratio to its series' level.
    `ratio`: as that ratio, for it is often 0."""
    unit: float
    """What a network gets of it is divided by this."""
    lowest: float
    highest: float
    """In the training data."""


def covariate(series: list[np.ndarray], lowest: float, highest: float, is_category: bool) -> Covariate:
    """How to read the input that has these [T] values in some training series, and this range in all."""
    if lowest > highest:  # it has no value
        return Covariate("plain", 1.0, 0.0, 0.0)
    plain = Covariate("plain", 1.0, lowest, highest)
    logs = [np.log(own[own > 0]) for own in series if (own > 0).any()]
    if is_category or plain.lowest < 0 or len(logs) < 2:
        return plain
    within, between = np.sqrt(np.mean([own.var() for own in logs])), np.std([own.mean() for own in logs])
    unlike = between > max(within, 1e-6)
    if plain.lowest == 0:
        return plain._replace(kind="ratio") if unlike else plain
    if unlike or within < _PRICE_LIKE:
        return plain._replace(kind="log", unit=float(within) if within > 1e-6 else 1.0)
    return plain


def regressor(values: np.ndarray, kind: str) -> np.ndarray:
    """One series' [T] values of an input, as its effect on the target's logarithm is proportional to."""
    logs = np.log(np.where(values > 0, values, np.nan))
    if kind == "ratio" and (values > 0).any():
        return values / np.exp(np.nanmean(logs))
    return logs if kind == "log" else values


def covariate_effects(series: list[np.ndarray], known: list[np.ndarray], season: int) -> np.ndarray:
    """[N]: what 1 more of each regressor adds to the target's logarithm, or 0. `known` has [T,N] for each [T] series.

    Only pairs of steps are compared, a step or a season apart, so that a trend or a series' level is no effect.
    """
    return min((_fit(series, known, lag) for lag in sorted({1, season})), key=lambda fit: fit[1])[0]


def _fit(series: list[np.ndarray], known: list[np.ndarray], lag: int) -> tuple[np.ndarray, float]:
    """The effects, and the mean error that they leave.

    The later step's fraction of a pair's sum is regressed on the inputs' changes. Unlike a change of logarithms, that
    takes zeros, and so does not understate the effects on slow sellers.
    """
    totals = np.concatenate([own[lag:] + own[:-lag] for own in series])
    changes = np.concatenate([own[lag:] - own[:-lag] for own in known])
    owners = np.repeat(np.arange(len(series)), [len(own[lag:]) for own in series])
    whole = (totals > 0) & np.isfinite(changes).all(axis=1)
    effects = np.zeros(changes.shape[1])
    if whole.sum() < 5 * (len(effects) + 1):
        return effects, np.inf
    fractions = np.concatenate([own[lag:] for own in series])[whole] / totals[whole]
    changes, owners = changes[whole], np.unique(owners[whole], return_inverse=True)[1]
    design = np.c_[np.ones(len(changes)), changes - changes.mean(axis=0)]
    # A noisy series counts for less, but the steadiest for no more than a usual one.
    noise = np.bincount(owners, (fractions - 0.5) ** 2) / np.bincount(owners)
    weights = 1 / (noise + np.median(noise) + 1e-12)[owners]
    every, errors = _logistic(design, fractions, weights)
    significant = (np.abs(every) > _SIGNIFICANT * errors)[1:]
    effects[significant] = _logistic(design[:, np.r_[True, significant]], fractions, weights)[0][1:]
    before, after = (np.bincount(owners, np.abs(fractions - fit)) for fit in (0.5, _sigmoid(changes @ effects)))
    gains = 1 - after[before > 0] / before[before > 0]
    agreed = len(gains) >= _MANY_SERIES and gains.mean() > _AGREED * gains.std() / np.sqrt(len(gains))
    if agreed or (len(gains) and gains.mean() >= _LEAST_GAIN):
        return effects, after.sum() / len(fractions)
    return np.zeros_like(effects), before.sum() / len(fractions)


def _logistic(design: np.ndarray, fractions: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression by Newton's method: the coefficients, and their standard errors (the sandwich estimate)."""
    weights = weights / weights.mean()
    coefficients, penalty = np.zeros(design.shape[1]), 1e-3  # which keeps a closed day's effect finite
    for _ in range(12):
        fit = _sigmoid(design @ coefficients)
        curvature = design.T @ (design * (weights * fit * (1 - fit))[:, None]) + penalty * np.eye(len(coefficients))
        scores = design * (weights * (fractions - fit))[:, None]
        step = np.linalg.solve(curvature, scores.sum(axis=0) - penalty * coefficients)
        coefficients += step
        if np.abs(step).max() < 1e-5:
            break
    # An input that changes once is fitted exactly, so its own residual says nothing: the usual one is the least.
    usual = design * (weights * np.sqrt(np.mean((fractions - fit) ** 2)))[:, None]
    errors = (np.linalg.norm(np.linalg.solve(curvature, rows.T), axis=1) for rows in (scores, usual))
    return coefficients, np.maximum(np.maximum(*errors), 1e-4)


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2


def effect_notes(encoding: Encoding, effects: tuple[float, ...], covariates: tuple[Covariate, ...]) -> list[str]:
    """The effects on the first few targets, in words."""
    changes, amounts = [], []
    deviations = encoding.input_scale.deviation[encoding.known_features]
    for name, kind, deviation in zip_longest(encoding.known, [read.kind for read in covariates], deviations):
        levels = encoding.categories.get(name)
        change, amount = {
            "log": (f"10% less {name}", np.log(0.9)),
            "ratio": (f"a series' usual {name} against none", 1.0),
            "plain": (f"{name}={levels[-1]} against {levels[0]}" if levels else f"1 more {name}", 1 / deviation),
        }[kind or "plain"]
        changes.append(change)
        amounts.append(amount)
    notes, effects_KN = [], np.reshape(effects, (len(encoding.targets), -1))
    for at in np.flatnonzero(effects_KN.any(axis=1))[:3]:
        factors = np.exp(effects_KN[at] * amounts)
        each = [f"{factor:.4g} for {change}" for change, factor in zip(changes, factors, strict=True) if factor != 1]
        notes.append(f"Covariate effects: {encoding.targets[at]} is multiplied by {', '.join(each)}.")
    return notes


def check_plan(encoding: Encoding, covariates: tuple[Covariate, ...], sequence: Sequence, origin: int) -> None:
    """Refuse known inputs after `origin` that lie far outside those up to it, as prices in cents do."""
    for name, at, read in zip(encoding.known, encoding.known_features, covariates, strict=False):
        if name in encoding.categories:
            continue
        past, plan = sequence.values[: origin + 1, at], sequence.values[origin + 1 :, at][: encoding.horizon]
        had = np.r_[read.lowest, read.highest, past] if read.kind == "plain" else past[past > 0]
        if len(had) < (_FAR if read.kind == "ratio" else 1):  # a few campaigns say little about the next
            continue
        low, high = 0.0 if read.kind == "ratio" else np.nanmin(had), np.nanmax(had)
        largest = max(-low, high)
        far = (np.abs(plan) > _FAR * largest) & (largest > 0)
        if low > 0:  # a temperature may well near 0, which is within reach of its range
            far |= (plan < low / _FAR) & (read.kind == "log" or low > (high - low) / 2)
        if far.any():
            step = origin + 1 + np.flatnonzero(far)[:1]
            raise UserError(
                f'Series {sequence.id} has the known input "{name}" at {plan[far][0]:.6g} for {_span(sequence, step)}, '
                f"far outside the {low:.6g} to {high:.6g} that it has had. Give it in the same unit as before."
            )


def missing_covariates(encoding: Encoding, sequences: list[Sequence], origins: list[int]) -> str | None:
    """A sentence on the covariates that the forecasts from `origins` need and lack, if there are any."""
    if not encoding.known:
        return None
    lacking = []
    for sequence, origin in zip(sequences, origins, strict=True):
        missing_LN = np.ones((encoding.horizon, len(encoding.known)), bool)
        given = sequence.values[origin + 1 : origin + 1 + encoding.horizon, encoding.known_features]
        missing_LN[: len(given)] = np.isnan(given)
        missing_LN &= [sequence.times is None or name not in LEVELS for name in encoding.known]
        if missing_LN.any():
            lacking.append((sequence, origin, missing_LN))
    if not lacking:
        return None
    sequence, origin, missing_LN = lacking[0]
    names = ", ".join(f'"{encoding.known[at]}"' for at in np.flatnonzero(missing_LN.any(axis=0)))
    span = _span(sequence, origin + 1 + np.flatnonzero(missing_LN.any(axis=1)))
    others = f", and likewise for {len(lacking) - 1:,} more series" if len(lacking) > 1 else ""
    return f"The forecast of series {sequence.id} needs the known input {names} for {span}{others}."


def _span(sequence: Sequence, steps: np.ndarray) -> str:
    shown = steps + sequence.first if sequence.times is None else sequence.shown_times(steps)
    first = f"step {shown[0]}" if sequence.times is None else str(shown[0])
    return f"{first} to {shown[-1]}" if len(steps) > 1 else first
