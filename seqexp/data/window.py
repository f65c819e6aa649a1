"""The one type in which data, model and trainer meet."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True, slots=True)
class Window:
    """What one training step sees: T steps of B lanes, time-major. A lane holds one sequence after another.

    Attributes:
        inputs: [T,B] token ids or scalars, or [T,B,F] features.
        targets: [T,B] or [T,B,K], with an axis of leads after B under a horizon; or None. A missing number is NaN.
        valid: [T,B]: a real step. On any other, which is padding, the state stands still.
        scored: [T,B]: the loss counts this step. Without targets, the same as `valid`.
        start: [T,B]: a sequence's first step in this lane.
        end: [T,B]: a sequence's last step in this lane.
        sequence: [T,B]: the sequence's index in its split, before any shuffling; -1 on padding.
        position: [T,B]: the step's index in its sequence; -1 on padding.
    """

    inputs: np.ndarray
    targets: np.ndarray | None
    valid: np.ndarray
    scored: np.ndarray
    start: np.ndarray
    end: np.ndarray
    sequence: np.ndarray
    position: np.ndarray

    @property
    def scored_targets(self) -> np.ndarray:
        """[N,...]: the targets of the scored steps."""
        assert self.targets is not None
        return self.targets[self.scored]

    def carried_lanes(self, before: int) -> np.ndarray:
        """[B]: the lane that each one goes on from, in a window of so many lanes `before` this one.

        Scoring drops the last lanes once they have ended. A lane that it adds starts anew, so any will do for that.
        """
        return np.arange(self.valid.shape[1]) % before

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that are not None, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in values.items() if array is not None}


@dataclass(frozen=True, slots=True)
class SeriesWindow(Window):
    """The encoded window of a forecast that reads its history.

    Attributes:
        fresh: [T,B]: the starts that have no earlier values. Any other begins in mid-series.
        future: [T,B,L,N]: the known inputs at each of L leads; or None.
    """

    fresh: np.ndarray
    future: np.ndarray | None


class Batch(NamedTuple):
    """An encoded window, and [T,B] the steps before which the state is reset."""

    window: Window
    resets: np.ndarray
