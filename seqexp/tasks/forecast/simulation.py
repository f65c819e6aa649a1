"""Simulated series, which teach a forecaster what a short history cannot: what a season is, and how far off it will be.

Each epoch holds the real series once, and new simulated ones beside them. So the more are simulated, the less often a
run sees each real value, and it cannot learn them by heart.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any

import numpy as np

from seqexp.data.batching.lanes import run_edges
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence
from seqexp.errors import UserError
from seqexp.tasks.forecast.prior import Prior
from seqexp.tasks.forecast.seasonality import calendar_seasons
from seqexp.tasks.forecast.series import SeriesFit, SeriesKeys
from seqexp.tasks.numbers import NumberTask

EPOCH_STEPS = 15_360
"""`auto` fills an epoch up to so many steps, which are 20 of the recipe's updates."""
_USUAL = {"epochs": 300, "validations": 10}
_SHORT_HISTORY = {"epochs": 60, "validations": 1, "refit": False}
"""The trainer's `auto` keys where nearly all is simulated. So little validation data would choose weights by chance."""
_SHORT_UPDATES = 1_200
_LEAST_FRACTION, _SHORT_FRACTION = 0.25, 0.9
_LEAST_LENGTH = 64
_MOST_STEPS = 1 << 20
"""An epoch that needs more simulated steps repeats these."""
_OTHER_KIND = 0.1
"""The fraction of the series that have zeros though the real one has none, or the other way round."""
_SMALL_COUNT = 20


def simulation_keys(task: SeriesKeys, dataset: Dataset, config: Mapping[str, Any]) -> dict[str, Any]:
    """The value of `task.simulated=auto`, and of the trainer's `auto` keys that follow from it."""
    fraction = task.simulated
    if fraction == "auto":
        fraction = _auto_fraction(task, dataset, config["optim"].get("total_steps"))
    elif fraction and dataset.stream:
        raise UserError(
            f"task.simulated={fraction} is a fraction of the data, and a generator's length is not known. "
            "Leave the key out, or save the series to a file."
        )
    trainer = _SHORT_HISTORY if fraction >= _SHORT_FRACTION else _USUAL
    keys = {f"trainer.{key}": value for key, value in trainer.items() if config["trainer"][key] == "auto"}
    return {"task.simulated": fraction} | keys


def _auto_fraction(task: SeriesKeys, dataset: Dataset, updates: int | None) -> float:
    """A shorter run sees its data less often, and so needs fewer. A global scale has no use for series of any level."""
    if dataset.stream or task.scale == "global":
        return 0.0
    targets = dataset.forecast or [
        name for name in dataset.features if name not in {*dataset.categories, *dataset.known}
    ]
    real = sum(map(len, dataset.train)) * (len(targets) if task.channels == "apart" else 1)
    epoch = EPOCH_STEPS * min((updates or math.inf) / _SHORT_UPDATES, 1)
    fraction = round(1 - max(real, 1) / epoch, 4)
    return fraction if fraction >= _LEAST_FRACTION else 0.0


class Simulator:
    """Draws an epoch's simulated series, as the `fraction` of its steps beside the real `train` of `task.per_lane`.

    Each takes its level from a real series, and whether it has zeros or negative values. Its other columns are missing.
    """

    def __init__(self, task: NumberTask, train: list[Sequence], fraction: float) -> None:
        self.task, self.first_number = task, len(train)
        series = SeriesFit.of(task.encoding)
        season, self.cumulative = series.season, series.cumulative
        longer = [steps for steps in calendar_seasons(train) if steps > season]
        self.seasons = [steps for steps in (season, *longer) if steps > 1]
        steps = round(sum(map(len, train)) * fraction / (1 - fraction))
        count = math.ceil(steps / max(2 * series.context, _LEAST_LENGTH))
        self.lengths = np.diff(run_edges(steps, count)).tolist() if count else []
        scale = task.lane_encoding.target_scale
        real = [
            task.target_values(train[at]) for at in np.linspace(0, len(train) - 1, min(len(train), 1_000), dtype=int)
        ]
        real = [np.diff(values, axis=0) if self.cumulative else values - scale.mean for values in real]
        columns = [column[~np.isnan(column)] for values in real for column in values.T]
        columns = [column for column in columns if column.any()] or [scale.deviation]
        self.levels = np.array([np.abs(column).mean() for column in columns])
        self.signed = np.array([column.min() < 0 for column in columns])
        self.sparse = np.array([_is_sparse(column) for column in columns])

    def __call__(self, rng: np.random.Generator) -> list[Steps]:
        """Their lengths are the same in each epoch. The truth goes on past each one's end, so all leads are scored."""
        if not self.lengths:
            return []
        task, encoding = self.task, self.task.encoding
        steps, targets = self.lengths[0] + encoding.horizon, len(encoding.targets)
        count = math.ceil(min(len(self.lengths), _MOST_STEPS / steps) / task.lanes)
        like_N1 = rng.integers(len(self.levels), size=(count * targets, 1))
        sparse_N1 = self.sparse[like_N1] != (rng.random(like_N1.shape) < _OTHER_KIND)
        drawn_NT = Prior(rng, len(like_N1), steps).series(self.seasons, sparse_N1, self.signed[like_N1])
        if self.cumulative:
            drawn_NT = np.where(np.isnan(drawn_NT), np.nan, np.nancumsum(drawn_NT, axis=1))
        drawn_STK = (drawn_NT * self.levels[like_N1]).reshape(count, targets, steps).transpose(0, 2, 1)
        values_STF = np.full((count, steps, len(encoding.features)), np.nan)
        values_STF[..., encoding.target_features] = drawn_STK + encoding.target_scale.mean
        sequences = task.per_lane([Sequence("simulated", values_TF) for values_TF in values_STF])
        whole = islice(cycle(task.steps(sequence, 0) for sequence in sequences), len(self.lengths))
        return [
            one.part(0, length, encoding.horizon)._replace(number=number)
            for number, (one, length) in enumerate(zip(whole, self.lengths, strict=True), self.first_number)
        ]


def _is_sparse(values: np.ndarray) -> bool:
    """Whether a series has zeros, or is of small counts."""
    return bool((values == 0).any() or (values.mean() < _SMALL_COUNT and (values == values.round()).all()))
