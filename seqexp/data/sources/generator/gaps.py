"""Notice a simulation that turns to NaN. Training takes such values for missing ones, and so would never say."""

from __future__ import annotations

import math

import numpy as np

from seqexp.base.messages import log

LONG_RUN = 10_000
"""So many steps in a row with a missing value get a warning at once, for the run may go on for hours."""
NOTABLE_FRACTION = 0.01


class Gaps:
    """Counts the training steps that have a missing value."""

    def __init__(self) -> None:
        self.steps = self.missing = self.in_a_row = 0
        self.warned = False

    def add(self, inputs: np.ndarray, labels: np.ndarray | None) -> None:
        """Count one step. A target of None is absent on purpose."""
        missing = _has_nan(inputs) or (labels is not None and _has_nan(labels))
        self.steps += 1
        self.missing += missing
        self.in_a_row = self.in_a_row + 1 if missing else 0
        if self.in_a_row == LONG_RUN and not self.warned:
            self.warned = True
            log.warning(f"data.train: each of the last {LONG_RUN:,} steps held a NaN. Has the simulation blown up?")

    def report(self) -> None:
        """Warn of the fraction so far, and start afresh."""
        if self.missing > NOTABLE_FRACTION * self.steps:
            log.warning(
                f"data.train: {self.missing / self.steps:.0%} of the {self.steps:,} steps that were trained on held a "
                "NaN, which counts as a missing value. If that is not meant, look for where the generator blows up."
            )
        self.steps = self.missing = 0


def _has_nan(values: np.ndarray) -> bool:
    """For one step, NumPy's own reduction would take several times as long."""
    return values.dtype.kind == "f" and math.isnan(np.vdot(values, values))
