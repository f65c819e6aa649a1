"""`data=synthetic`: seeded sequences of unequal length, whose right answer is known."""

from __future__ import annotations

import string
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le

from seqexp.base.bounds import Count, NonNegative
from seqexp.data.dataset import Sequence
from seqexp.data.limits import check_fits
from seqexp.data.sources.npy import Npy
from seqexp.errors import UserError

Example = tuple[np.ndarray, np.ndarray]
"""One sequence of a classic test of memory: its [T,F] inputs, and its labels."""
_LETTERS = np.array(list(string.ascii_uppercase))

# Each process's mean period, and its shape over the phase in [0, 1). Every shape has mean 0 and variance 1.
_PROCESSES = {
    "sine": (24, lambda phase: np.sqrt(2) * np.sin(2 * np.pi * phase)),
    "square": (12, lambda phase: np.where(phase < 0.5, 1.0, -1.0)),
    "triangle": (5, lambda phase: np.sqrt(3) * (4 * np.abs(phase - 0.5) - 1)),
}


@dataclass(frozen=True, kw_only=True)
class Synthetic(Npy):
    """Makes up the training data. Any other split is held out, or read from an array file.

    Args:
        kind: What to make. See docs/data.md#synthetic-data.
        sequences: How many, over all splits.
        min_length: The steps of the shortest sequence.
        max_length: The steps of the longest.
        noise: The standard deviation of the added noise.
        cues: How many cues `recall` has, or letters `copy` and `associative`.
        items: The letters to `copy`, or the pairs of `associative`.
    """

    kind: Literal["regimes", "recall", "adding", "copy", "parity", "associative"] = "regimes"
    sequences: Count = 600
    min_length: Annotated[int, Ge(2)] = 60
    max_length: Annotated[int, Ge(2)] = 140
    noise: NonNegative = 0.1
    cues: Annotated[int, Ge(2), Le(26)] = 4
    items: Count = 3

    def training(self, notes: list[str]) -> list[Sequence]:
        """Make the sequences from the seed."""
        if self.train or self.labels:
            raise UserError(
                "data=synthetic makes its own training data. To read data.train, use data=npy, ts or table."
            )
        self._check_lengths()
        width = 2 * self.cues if self.kind == "associative" else self.cues + 1
        size = self.sequences * (500 + 4 * self.max_length * width)
        check_fits(size, "The synthetic data", "Lower data.sequences or data.max_length.")
        rng = np.random.default_rng(self.seed)
        make = {"recall": self._recall, "regimes": self._regime}.get(self.kind, self._memory_task)
        lengths = rng.integers(self.min_length, self.max_length, self.sequences, endpoint=True)
        return [make(index, length, rng) for index, length in enumerate(lengths)]

    def _check_lengths(self) -> None:
        if self.min_length > self.max_length:
            raise UserError(f"data.min_length={self.min_length} is above data.max_length={self.max_length}. Lower it.")
        least = {"copy": 2 * self.items + 1, "associative": self.items + 1}.get(self.kind, 2)
        if self.min_length < least:
            raise UserError(
                f"data.min_length={self.min_length} is too short for data.items={self.items}: the {self.kind} task "
                f"takes {least} steps. Raise the one, or lower the other."
            )
        if self.kind == "associative" and self.items > self.cues:
            raise UserError(f"data.items={self.items} pairs need as many keys, and data.cues={self.cues}. Raise that.")

    def _memory_task(self, index: int, length: int, rng: np.random.Generator) -> Sequence:
        values, labels = {
            "adding": lambda: _adding(length, rng),
            "copy": lambda: _copying(length, self.items, self.cues, rng),
            "parity": lambda: _parity(length, rng),
            "associative": lambda: _associative(length, self.items, self.cues, rng),
        }[self.kind]()
        return Sequence(str(index), values.astype(np.float32), labels)

    def _regime(self, index: int, length: int, rng: np.random.Generator) -> Sequence:
        """A wave with its own phase and period, and noise."""
        name = list(_PROCESSES)[index % len(_PROCESSES)]
        period, shape = _PROCESSES[name]
        phase = (rng.random() + np.arange(length) / (period * rng.uniform(0.9, 1.1))) % 1
        values = shape(phase) + rng.normal(0, self.noise, length)
        return Sequence(str(index), values[:, None].astype(np.float32), np.array([[name]]))

    def _recall(self, index: int, length: int, rng: np.random.Generator) -> Sequence:
        """Noise, but for a 1 in the cue's column at the first step. That step has no target."""
        cue = index % self.cues
        values = rng.normal(0, self.noise, (length, self.cues)).astype(np.float32)
        values[0] = np.arange(self.cues) == cue
        labels = np.full((length, 1), string.ascii_uppercase[cue])
        labels[0] = ""
        return Sequence(str(index), values, labels)


def _adding(length: int, rng: np.random.Generator) -> Example:
    """Numbers from 0 to 1, beside a mark on one in each half. The target is their sum (Hochreiter and Schmidhuber)."""
    numbers, marks = rng.random(length), np.zeros(length)
    marks[[rng.integers(length // 2), rng.integers(length // 2, length)]] = 1
    return np.column_stack([numbers, marks]), np.array([[numbers @ marks]])


def _copying(length: int, items: int, letters: int, rng: np.random.Generator) -> Example:
    """`items` letters, blanks, and a signal in the last column. The `items` steps after it are to repeat them."""
    shown = rng.integers(letters, size=items)
    values = np.zeros((length, letters + 1))
    labels = np.full((length, 1), "")
    values[np.arange(items), shown] = values[-items - 1, -1] = 1
    labels[-items:, 0] = _LETTERS[shown]
    return values, labels


def _parity(length: int, rng: np.random.Generator) -> Example:
    """Bits. The target says whether the count of ones is even or odd."""
    bits = rng.integers(2, size=(length, 1))
    return bits, np.array([["odd" if bits.sum() % 2 else "even"]], "U4")


def _associative(length: int, items: int, letters: int, rng: np.random.Generator) -> Example:
    """`items` steps among blanks hold a key and a letter. The last holds one of the keys alone, and asks its letter."""
    steps = rng.choice(length - 1, items, replace=False)
    keys = rng.choice(letters, items, replace=False)
    shown = rng.integers(letters, size=items)
    values = np.zeros((length, 2 * letters))
    values[steps, keys] = values[steps, letters + shown] = values[-1, keys[0]] = 1
    return values, _LETTERS[shown[:1], None]
