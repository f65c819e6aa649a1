"""How large a model's errors usually are. A prediction's `score` is its error in this unit."""

from __future__ import annotations

import json

import numpy as np

from seqexp.base.messages import log
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.model import Model, Unrolled
from seqexp.runs.saved import Saved

FILE = "errors.json"
_FLOOR = 1e-6
"""Of a target's deviation. Below this, an error is rounding."""


class UsualErrors:
    """The root mean square of the errors, for each lead and column, in the data's units."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.squared, self.present = np.zeros((2, model.encoding.outputs))

    def add(self, window: Window, unrolled: Unrolled) -> None:
        """Count in one window."""
        errors_NK = (self.model.head.point(self.model.outputs(unrolled).numpy()) - window.targets)[window.scored]
        self.squared += np.nansum(np.square(errors_NK, dtype=np.float64), axis=0)
        self.present += np.sum(~np.isnan(errors_NK), axis=0)

    def to_text(self, split: str) -> str:
        """As errors.json holds them. `split` is where they were measured."""
        scale = self.model.encoding.target_scale
        assert scale
        standardised = np.maximum(np.sqrt(self.squared / np.maximum(self.present, 1)), _FLOOR)
        spread = standardised.reshape(-1, len(scale.deviation)) * scale.deviation
        known = (self.present.reshape(spread.shape) > 0) & np.isfinite(spread)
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
