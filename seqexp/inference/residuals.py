"""How large a model's errors usually are. A prediction's `score` is its error in this unit."""

from __future__ import annotations

import json
from functools import singledispatch

import numpy as np

from seqexp.base.messages import log
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.model import Model, Unrolled
from seqexp.runs.saved import Saved
from seqexp.tasks.forecast.backtest import naive_errors
from seqexp.tasks.forecast.task import SeriesEncoding

FILE = "errors.json"
_FLOOR = 1e-6
"""Of a target's deviation. Below this, an error is rounding."""


@singledispatch
def error_units(encoding: Encoding, sequences: list[Sequence]) -> np.ndarray:
    """[N,K]: what the errors of each separated sequence are measured in. Here it is the same for all."""
    return np.ones((len(sequences), 1))


@error_units.register
def _of_series(encoding: SeriesEncoding, sequences: list[Sequence]) -> np.ndarray:
    """Each series' own usual change, so that a small series can surprise as much as a large one."""
    return np.nan_to_num(naive_errors(encoding, encoding.separated(sequences)), nan=np.inf)


class UsualErrors:
    """The root mean square of the errors on `sequences`, for each lead and column, in their `error_units`."""

    def __init__(self, model: Model, sequences: list[Sequence]) -> None:
        encoding = model.encoding
        self.model, self.units_NK = model, error_units(encoding, sequences)
        self.columns_N = np.array([one.column or 0 for one in encoding.separated(sequences)])
        self.squared, self.present = np.zeros((2, encoding.lanes, max(encoding.horizon, 1), len(encoding.lane.targets)))

    def add(self, window: Window, unrolled: Unrolled) -> None:
        """Count in one window."""
        if not len(numbers := window.sequence[window.scored]):
            return
        errors_NK = (self.model.head.point(self.model.outputs(unrolled).numpy()) - window.targets)[window.scored]
        errors_NLK = errors_NK.reshape(-1, *self.squared.shape[1:]) / self.units_NK[numbers, None]
        for lane in np.unique(lanes := self.columns_N[numbers]):
            self.squared[lane] += np.nansum(np.square(errors_NLK[lanes == lane]), axis=0)
            self.present[lane] += np.sum(~np.isnan(errors_NLK[lanes == lane]), axis=0)

    def to_text(self, split: str) -> str:
        """As errors.json holds them. `split` is where they were measured."""
        scale = self.model.encoding.target_scale
        assert scale
        squared_LK, present_LK = np.hstack(list(self.squared)), np.hstack(list(self.present))
        floor_K = _FLOOR / np.nan_to_num(np.median(self.units_NK), posinf=1)
        spread = np.maximum(np.sqrt(squared_LK / np.maximum(present_LK, 1)), floor_K) * scale.deviation
        known = (present_LK > 0) & np.isfinite(spread)
        return json.dumps({"split": split, "spread": np.where(known, spread, np.array(None)).tolist()})


def read_usual_errors(saved: Saved) -> np.ndarray:
    """A run's usual errors, as [leads, columns], with NaN where one is not known."""
    shape = (max(saved.encoding.horizon, 1), len(saved.encoding.targets))
    if not saved.finished or (path := saved.fetch(FILE)) is None:
        log.warning(f"{saved.name} has not measured its validation errors yet, so `score` is empty. Let it finish.")
        return np.full(shape, np.nan)
    try:
        record = json.loads(path.read_text("utf-8"))
        spread, split = np.array(record["spread"], float).reshape(shape), record["split"]
    except (ValueError, TypeError, KeyError):
        raise UserError(f"{saved.name} is damaged: {FILE} was altered. Resuming the run writes it again.") from None
    if split != "valid":
        log.warning(f"{saved.name} had no validation data. `score` rests on its training errors, and so is too high.")
    return spread
