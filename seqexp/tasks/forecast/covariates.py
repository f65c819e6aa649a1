"""The steady effect of known inputs on a forecast's target, measured on the training series by least squares.

A promotion in the context would shift its mean and swell its deviation, and pass for a season. Undoing that takes a
network more data than most forecasters have. So the effect is divided out of the history, and put back at each lead.
It is a factor, for no one amount suits a mall, a kiosk and a shop that is closed.
"""

from __future__ import annotations

import numpy as np

_SURE = 5.0
"""In standard errors. A smaller effect is left to the network."""
_LEAST_GAIN = 0.1
"""The mean share by which the effects must lessen a series' changes."""


def steady_effects(series: list[np.ndarray], known: list[np.ndarray], season: int) -> np.ndarray:
    """[N]: what 1 more of each known input adds to the target's logarithm, or 0. `known` has [T,N] for each [T] series.

    Only changes are compared, from a step or a season before, so that a trend or a series' level is no effect.
    """
    logs = [np.log(np.where(one > 0, one, np.nan)) for one in series]
    return min((_fit(logs, known, lag) for lag in sorted({1, season})), key=lambda fit: fit[1])[0]


def _fit(series: list[np.ndarray], known: list[np.ndarray], lag: int) -> tuple[np.ndarray, float]:
    """The effects, and the mean size of the changes that they leave unexplained."""
    changes = [np.c_[one[lag:] - one[:-lag], its[lag:] - its[:-lag]] for one, its in zip(series, known, strict=True)]
    owners, rows = np.repeat(np.arange(len(changes)), [len(one) for one in changes]), np.concatenate(changes)
    whole = np.isfinite(rows).all(axis=1)
    owners, target, inputs = owners[whole], rows[whole, 0], rows[whole, 1:]
    effects = np.zeros(inputs.shape[1])
    if len(target) < 5 * (len(effects) + 1):
        return effects, np.inf
    centred, inputs = target - target.mean(), inputs - inputs.mean(axis=0)
    inverse = np.linalg.pinv(inputs.T @ inputs + 1e-6 * np.eye(len(effects)), hermitian=True)
    every = inverse @ inputs.T @ centred
    sure = np.abs(every) > _SURE * np.sqrt(np.diag(inverse) * np.mean((centred - inputs @ every) ** 2))
    effects[sure] = np.linalg.lstsq(inputs[:, sure], centred)[0]
    before, after = (np.bincount(owners, np.abs(left)) for left in (target, target - inputs @ effects))
    moving = before > 0
    if not moving.any() or np.mean(after[moving] / before[moving]) > 1 - _LEAST_GAIN:
        return np.zeros_like(effects), before.sum() / len(target)
    return effects, after.sum() / len(target)
