"""The scale of a model's residuals on its validation data. An anomaly `score` is an error in this unit."""

from __future__ import annotations

import json

import numpy as np

from seqexp.base.messages import log
from seqexp.data.dataset import Sequence
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.readout import Unrolled
from seqexp.runs.saved import Saved
from seqexp.training.scoring import Scorer

FILE = "errors.json"
_FLOOR = 1e-6
"""Of a target's standard deviation. Below this, an error is rounding."""


class ResidualScale:
    """The root mean square of the errors on `sequences`, for each lead and column, in the task's `error_units`."""

    def __init__(self, scorer: Scorer, sequences: list[Sequence]) -> None:
        task, lane = scorer.task, scorer.task.lane_encoding
        self.scorer, self.model = scorer, scorer.model
        series = task.per_lane(sequences)
        self.units_TK = np.concatenate([task.error_units(sequence) for sequence in series])
        self.offsets_N = np.cumsum([0, *map(len, series[:-1])]) - [sequence.first for sequence in series]
        """Where each series' position 0 lies among the units."""
        self.lanes_N = np.array([sequence.column or 0 for sequence in series])
        self.squares, self.counts = np.zeros((2, task.lanes, max(lane.horizon, 1), len(lane.targets)))

    def add(self, window: Window, unrolled: Unrolled) -> None:
        """Count in one window."""
        numbers = window.sequence[window.scored]
        if not len(numbers):
            return
        errors_NK = (self.model.head.point(self.scorer.outputs(unrolled).numpy()) - window.targets)[window.scored]
        units_NK = self.units_TK[self.offsets_N[numbers] + window.position[window.scored]]
        errors_NLK = errors_NK.reshape(-1, *self.squares.shape[1:]) / units_NK[:, None]
        lanes = self.lanes_N[numbers]
        for lane in np.unique(lanes):
            self.squares[lane] += np.nansum(np.square(errors_NLK[lanes == lane]), axis=0)
            self.counts[lane] += np.sum(~np.isnan(errors_NLK[lanes == lane]), axis=0)

    def to_text(self, split: str) -> str:
        """As errors.json holds them. `split` is where they were measured."""
        squares_LK, counts_LK = np.hstack(list(self.squares)), np.hstack(list(self.counts))
        units = self.units_TK[~np.isnan(self.units_TK)]
        floor = _FLOOR / np.median(units) if len(units) else 0
        standardised_LK = np.maximum(np.sqrt(squares_LK / np.maximum(counts_LK, 1)), floor)
        scale_LK = standardised_LK * self.model.encoding.target_scale.deviation
        known = (counts_LK > 0) & np.isfinite(scale_LK)
        return json.dumps({"split": split, "spread": np.where(known, scale_LK, np.array(None)).tolist()})


def read_residual_scale(saved: Saved) -> np.ndarray:
    """A run's residual scale, as [leads, columns], with NaN where one is not known."""
    shape = (max(saved.encoding.horizon, 1), len(saved.encoding.targets))
    path = saved.fetch(FILE) if saved.finished else None
    if path is None:
        log.warning(f"{saved.name} has not measured its validation errors yet, so `score` is empty. Let it finish.")
        return np.full(shape, np.nan)
    try:
        record = json.loads(path.read_text("utf-8"))
        scale_LK, split = np.array(record["spread"], float).reshape(shape), record["split"]
    except (ValueError, TypeError, KeyError):
        raise UserError(f"{saved.name} is damaged: {FILE} was altered. Resuming the run writes it again.") from None
    if split != "valid":
        log.warning(f"{saved.name} had no validation data. `score` rests on its training errors, and so is too high.")
    return scale_LK
