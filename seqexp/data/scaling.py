"""Standardise numbers, and fill the missing ones."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from seqexp.data.dataset import blocks
from seqexp.errors import UserError

FARTHEST_INPUT = float(np.finfo(np.float32).max)
FARTHEST_TARGET = 1e18
"""In standard deviations from the mean. A target's error is squared, and that must fit in float32 too."""


@dataclass(frozen=True)
class Scale:
    """Each column's mean and standard deviation."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def empty(cls) -> Scale:
        """The scale of no column."""
        return cls.identity(0)

    @classmethod
    def identity(cls, width: int) -> Scale:
        """The scale that leaves `width` columns as they are."""
        return cls(np.zeros(width), np.ones(width))

    @classmethod
    @np.errstate(invalid="ignore")  # a signalling NaN, such as R's NA, is only a missing value
    def fit(cls, arrays: Iterable[np.ndarray], width: int) -> Scale:
        """Measure the columns of [T,F] arrays, in one pass that skips NaN (Chan's update).

        A constant or empty column gets a standard deviation of 1, or the rounding error of its mean if that is larger.
        """
        count, mean, squares = np.zeros(width), np.zeros(width), np.zeros(width)
        for block in blocks(arrays):
            columns = np.ascontiguousarray(block.T, np.float64)
            added = np.sum(~np.isnan(columns), axis=1)
            block_mean = np.nansum(columns, axis=1) / np.maximum(added, 1)
            shift = block_mean - mean
            weight = added / np.maximum(count + added, 1)
            squares += np.nansum((columns - block_mean[:, None]) ** 2, axis=1) + shift**2 * count * weight
            mean += shift * weight
            count += added
        deviation = np.sqrt(squares / np.maximum(count, 1))
        rounding = 1e-13 * np.abs(mean)
        return cls(mean, np.where(deviation > rounding, deviation, np.maximum(rounding, 1.0)))

    def select(self, columns: list[int]) -> Scale:
        """The scale of these columns alone."""
        return Scale(self.mean[columns], self.deviation[columns])

    @np.errstate(invalid="ignore", over="ignore")
    def apply(self, values: np.ndarray) -> np.ndarray:
        """Standardise [...,F] values, to float32. It works in float64, to keep a small signal on a large offset."""
        return ((values - self.mean) / self.deviation).astype(np.float32)

    def check(self, values: np.ndarray, names: tuple[str, ...], owner: str, limit: np.ndarray | float) -> None:
        """Refuse [...,F] values that lie more than `limit` standard deviations from the mean."""
        far = np.abs(self.apply(values)) > limit
        if far.any():
            place = tuple(np.argwhere(far)[0])
            mean, deviation = self.mean[place[-1]], self.deviation[place[-1]]
            raise UserError(
                f'{owner}, column "{names[place[-1]]}": {float(values[place]):.6g} is too far from the training data '
                f"(mean {mean:.3g}, standard deviation {deviation:.3g}) to compute with in float32. "
                "Correct it, or mark it as missing: with data.missing in a table, and elsewhere as NaN."
            )

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Turn standardised [...,F] values back into the data's own units."""
        return values * self.deviation + self.mean


def fill_forward(inputs: np.ndarray, start: np.ndarray, before: np.ndarray | float) -> np.ndarray:
    """Replace each NaN of standardised [T,B,F] `inputs` by the value before it in its sequence.

    `before` is the last window's last row. At a sequence's head the fill is 0, which is the training mean.
    """
    missing = np.isnan(inputs)
    if not missing.any():
        return inputs
    known = ~missing | start[..., None]
    rows = np.concatenate([np.broadcast_to(before, inputs.shape[1:])[None], np.where(missing, 0, inputs)])
    latest = np.maximum.accumulate(np.where(known, np.arange(1, len(rows))[:, None, None], 0), axis=0)
    return np.take_along_axis(rows, latest, axis=0).astype(inputs.dtype)
