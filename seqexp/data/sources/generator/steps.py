"""What a generator may yield as a step, and steps gathered into sequences."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.limits import LARGEST
from seqexp.data.objects import ColumnOrder, is_series, named_values, unmasked
from seqexp.data.sources.arrays.layouts import common_labels, label_array
from seqexp.data.sources.generator.prefetch import InvalidItem

Step = tuple[np.ndarray, np.ndarray | None]
"""[F] inputs, and [K] labels if the step has a target."""
Yielded = tuple[np.ndarray, np.ndarray | None, bool, list[str] | None]
"""A step, whether it was a tuple, as (input, None) is, and the inputs' names if it was a Series."""

_LARGEST = float(LARGEST)
_VALID_STEPS = "A step is a number, a vector or an (input, target) tuple, and the function returns sequences of steps."


def to_step(item: Any) -> Yielded:
    """Check what was yielded as a step, and copy it: a generator may yield one buffer again and again."""
    paired = isinstance(item, tuple) and len(item) == 2
    inputs, target = item if paired else (item, None)
    values = _vector(unmasked(inputs))
    if values.dtype.kind not in "biuf":
        if not all(value is None or isinstance(value, int | float | np.number) for value in values.tolist()):
            raise InvalidItem(f"{reprlib.repr(inputs)} is not made of numbers. {_VALID_STEPS}")
        values = _vector([math.nan if value is None else float(value) for value in values])
    target = None if target is np.ma.masked else unmasked(target, labels=True)
    labels = None if target is None else _vector(target)
    if labels is not None and labels.dtype == object:
        try:
            labels = label_array(labels, "the target")
        except ValueError:
            raise InvalidItem(
                f"the target {reprlib.repr(target)} is not a finite number or a string. {_VALID_STEPS}"
            ) from None
    names = list(named_values(inputs)) if is_series(inputs) else None
    return values.astype(np.float64, copy=False), labels, paired, names


def _vector(value: Any) -> np.ndarray:
    try:
        array = np.array(value, ndmin=1)
    except ValueError:
        raise InvalidItem(f"{reprlib.repr(value)} is not a number or a vector. {_VALID_STEPS}") from None
    if array.ndim > 1 or not array.size or array.dtype.kind in "cmMV":
        raise InvalidItem(
            f"it is {array.dtype} of shape {array.shape}, not a real number or a vector of them. {_VALID_STEPS}"
        )
    if array.dtype.kind == "f":
        # On a few numbers, plain Python is several times quicker than NumPy.
        few = len(array) < 32
        for number in array.tolist() if few else array[np.abs(array) > LARGEST].tolist():
            if abs(number) > _LARGEST:
                raise InvalidItem(f"it holds {number}. Yield finite numbers, or NaN where a value is missing.")
    return array


class Widths:
    """The widths of a split's steps, which its first input and its first target set."""

    def __init__(self, order: ColumnOrder) -> None:
        self.order = order
        self.features = self.labels = 0
        self.paired = False

    def checked(self, step: Yielded) -> Step:
        """Refuse a step whose widths differ from the first, and put named inputs in the first's order."""
        inputs, labels, paired, names = step
        if names:
            try:
                inputs = inputs[self.order.places(names)]
            except ValueError as error:
                raise InvalidItem(str(error)) from None
        self.paired |= paired
        self.features = self.features or len(inputs)
        if len(inputs) != self.features:
            raise InvalidItem(f"it has {len(inputs)} features, and the first step had {self.features}. {_VALID_STEPS}")
        if labels is not None:
            self.labels = self.labels or len(labels)
            if len(labels) != self.labels:
                raise InvalidItem(
                    f"it has {len(labels)} targets, and the first had {self.labels}. Yield the same number."
                )
        return inputs, labels


def gather(taken: dict[int, list[Step]], widths: Widths, unfinished: set[int]) -> list[Sequence]:
    """The steps of each sequence that has any, under its number."""
    sequences = [
        Sequence(str(number), np.array([inputs for inputs, _ in steps]), unfinished=number in unfinished)
        for number, steps in sorted(taken.items())
        if steps
    ]
    if widths.labels:
        blank = [None] * widths.labels
        rows = ([blank if row is None else row.tolist() for _, row in taken[int(series.id)]] for series in sequences)
        for sequence, labels in zip(sequences, common_labels([label_array(r, "a target") for r in rows]), strict=True):
            sequence.labels = labels
    return sequences
