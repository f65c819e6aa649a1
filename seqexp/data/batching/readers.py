"""How batching reads a sequence, piece by piece: from arrays, or from an iterator of steps."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.objects import unmasked
from seqexp.errors import UserError


class Steps(NamedTuple):
    """A sequence in memory, as a task has laid it out."""

    inputs: np.ndarray
    truth: np.ndarray | None
    """Row t + h is the target of step t at lead h. A missing one is NaN, or -1 among integers."""
    number: int = 0
    first: int = 0

    def part(self, begin: int, end: int, horizon: int) -> Steps:
        """Steps `begin` to `end`, with the truth that their `horizon` looks ahead to."""
        truth = None if self.truth is None else self.truth[begin : end + horizon]
        return Steps(self.inputs[begin:end], truth, self.number, self.first + begin)


Piece = tuple[np.ndarray, np.ndarray | None, bool]
"""Some steps' inputs, their truth with the rows that the horizon looks ahead to, and whether they end the sequence."""


class ArrayReader:
    """Reads a sequence that is in memory, as views of it."""

    __slots__ = ("at", "fresh", "horizon", "inputs", "number", "position", "truth")

    def __init__(self, steps: Steps, horizon: int) -> None:
        self.inputs, self.truth, self.number, self.position = steps
        self.horizon = horizon
        self.at = 0
        self.fresh = True

    def is_empty(self) -> bool:
        """Whether the sequence has no step."""
        return not len(self.inputs)

    def read(self, count: int) -> Piece:
        """Take the next `count` steps, or as many as are left."""
        at = self.at
        self.at = stop = at + count
        truth = None if self.truth is None else self.truth[at : stop + self.horizon]
        return self.inputs[at:stop], truth, stop >= len(self.inputs)


class IteratorReader:
    """Reads a live sequence. It pulls only the steps asked for, and those that show the end or hold a target."""

    def __init__(self, steps: Iterable[Any], number: int, horizon: int) -> None:
        self.steps = iter(steps)
        self.number, self.horizon = number, horizon
        self.position = 0
        self.fresh = True
        self.inputs: list[np.ndarray] = []
        self.truth: list[np.ndarray] = []

    def is_empty(self) -> bool:
        """Whether no step is left. It may wait for one."""
        self._fill(1)
        return not self.inputs

    def read(self, count: int) -> Piece:
        """Take the next `count` steps, or as many as are left."""
        self._fill(count + max(self.horizon, 1))
        truth = np.array(self.truth[: count + self.horizon]) if self.truth else None
        piece = np.array(self.inputs[:count]), truth, len(self.inputs) <= count
        del self.inputs[:count], self.truth[:count]
        return piece

    def _fill(self, count: int) -> None:
        # np.array copies, for a generator may yield one buffer again and again.
        for step in islice(self.steps, max(count - len(self.inputs), 0)):
            if isinstance(step, tuple) and len(step) == 2:
                self.inputs.append(np.array(unmasked(step[0])))
                self.truth.append(np.array(unmasked(step[1])))
            else:
                self.inputs.append(np.array(unmasked(step)))
                if self.horizon:
                    self.truth.append(self.inputs[-1])
        if self.truth and len(self.truth) != len(self.inputs):
            raise UserError(f"Sequence {self.number} has steps with a target and steps without one.")


Reader = ArrayReader | IteratorReader
"""Each has its sequence's `number`, the `position` of its next step, and is `fresh` until something is read."""


def open_reader(sequence: Any, number: int, horizon: int) -> Reader:
    """Choose the reader for the sequence that has this `number` in its split."""
    if isinstance(sequence, Steps):
        return ArrayReader(sequence, horizon)
    if isinstance(sequence, tuple) and len(sequence) == 2 and _is_array(sequence[0]):
        inputs, targets = map(_plain_array, sequence)
        if targets.shape[:1] != inputs.shape[:1]:
            raise UserError(
                f"Sequence {number} has inputs of the shape {inputs.shape} and targets of {targets.shape}. "
                "Give a target for each step, and NaN where there is none."
            )
        return ArrayReader(Steps(inputs, targets, number), horizon)
    if _is_array(sequence):
        inputs = _plain_array(sequence)
        return ArrayReader(Steps(inputs, inputs if horizon else None, number), horizon)
    return IteratorReader(sequence, number, horizon)


def paired(sequences: Iterable[Any]) -> Iterable[Any]:
    """A tuple of all inputs and all targets, as a pair for each sequence. Anything else stays as it is."""
    if not (isinstance(sequences, tuple) and len(sequences) == 2 and isinstance(sequences[0], list | np.ndarray)):
        return sequences
    inputs, targets = sequences
    if not len(inputs) or getattr(inputs[0], "ndim", 0) != 2:  # two sequences, whose steps are numbers or vectors
        return sequences
    if len(inputs) != len(targets):
        raise UserError(f"There are {len(inputs)} sequences, and targets for {len(targets)}. Give as many of each.")
    return zip(inputs, targets, strict=True)


def _is_array(value: Any) -> bool:
    """Whether it is an array of steps, of NumPy, pandas or the like."""
    return getattr(value, "ndim", 0) > 0 and _plain_array(value).dtype != object


def _plain_array(value: Any) -> np.ndarray:
    """The values, with NaN for any that are masked."""
    return np.asarray(unmasked(value))
