"""Covariates, the inputs that are known in advance: their multiplicative effects, and whether they were given.

A promotion in the context would shift its mean and swell its deviation, and pass for a season. Undoing that takes a
network more data than most forecasters have. So the effect is measured by least squares, divided out of the history,
and put back at each lead. It is a factor, for no one amount suits a mall, a kiosk and a shop that is closed.
"""

from __future__ import annotations

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.time.calendar import LEVELS

_SIGNIFICANT = 5.0
"""In standard errors. A smaller effect is left to the network."""
_LEAST_GAIN = 0.1
"""The mean fraction by which the effects must lessen a series' changes."""


def covariate_effects(series: list[np.ndarray], known: list[np.ndarray], season: int) -> np.ndarray:
    """[N]: what 1 more of each known input adds to the target's logarithm, or 0. `known` has [T,N] for each [T] series.

    Only changes are compared, from a step or a season before, so that a trend or a series' level is no effect.
    """
    logs = [np.log(np.where(values > 0, values, np.nan)) for values in series]
    return min((_fit(logs, known, lag) for lag in sorted({1, season})), key=lambda fit: fit[1])[0]


def _fit(series: list[np.ndarray], known: list[np.ndarray], lag: int) -> tuple[np.ndarray, float]:
    """The effects, and the mean size of the changes that they leave unexplained."""
    columns = [np.c_[values, covariates] for values, covariates in zip(series, known, strict=True)]
    changes = [own[lag:] - own[:-lag] for own in columns]
    owners = np.repeat(np.arange(len(changes)), [len(own) for own in changes])
    rows = np.concatenate(changes)
    whole = np.isfinite(rows).all(axis=1)
    owners, target, inputs = owners[whole], rows[whole, 0], rows[whole, 1:]
    effects = np.zeros(inputs.shape[1])
    if len(target) < 5 * (len(effects) + 1):
        return effects, np.inf
    centred, inputs = target - target.mean(), inputs - inputs.mean(axis=0)
    inverse = np.linalg.pinv(inputs.T @ inputs + 1e-6 * np.eye(len(effects)), hermitian=True)
    every = inverse @ inputs.T @ centred
    significant = np.abs(every) > _SIGNIFICANT * np.sqrt(np.diag(inverse) * np.mean((centred - inputs @ every) ** 2))
    effects[significant] = np.linalg.lstsq(inputs[:, significant], centred)[0]
    before, after = (np.bincount(owners, np.abs(left)) for left in (target, target - inputs @ effects))
    moving = before > 0
    if not moving.any() or np.mean(after[moving] / before[moving]) > 1 - _LEAST_GAIN:
        return np.zeros_like(effects), before.sum() / len(target)
    return effects, after.sum() / len(target)


def effect_notes(encoding: Encoding, effects: tuple[float, ...]) -> list[str]:
    """The effects on the first few targets, in words."""
    changes = []
    for name in encoding.known:
        levels = encoding.categories.get(name)
        changes.append(f"{name}={levels[-1]} against {levels[0]}" if levels else f"1 more {name}")
    notes, effects_KN = [], np.reshape(effects, (len(encoding.targets), -1))
    for at in np.flatnonzero(effects_KN.any(axis=1))[:3]:
        factors = np.exp(effects_KN[at] / encoding.input_scale.deviation[encoding.known_features])
        each = [f"{factor:.4g} for {change}" for change, factor in zip(changes, factors, strict=True) if factor != 1]
        notes.append(f"Covariate effects: {encoding.targets[at]} is multiplied by {', '.join(each)}.")
    return notes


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
