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
from seqexp.data.sources import memory_tasks
from seqexp.data.sources.npy import Npy
from seqexp.errors import UserError

# Each process's mean period, and its shape over the phase in [0, 1). Every shape has mean 0 and deviation 1.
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
        noise: The deviation of the added noise.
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
        size = self.sequences * (500 + self.max_length * 4 * (self.cues * (1 + (self.kind == "associative")) + 1))
        check_fits(size, "The synthetic data", "Lower data.sequences or data.max_length.")
        rng = np.random.default_rng(self.seed)
        make = {"recall": self._recall, "regimes": self._regime}.get(self.kind, self._memory_task)
        lengths = rng.integers(self.min_length, self.max_length, self.sequences, endpoint=True)
        return [make(index, length, rng) for index, length in enumerate(lengths)]

    def _check_lengths(self) -> None:
        if self.min_length > self.max_length:
            raise UserError(f"data.min_length={self.min_length} is above data.max_length={self.max_length}. Lower it.")
        if self.min_length < (least := {"copy": 2 * self.items + 1, "associative": self.items + 1}.get(self.kind, 2)):
            raise UserError(
                f"data.min_length={self.min_length} is too short for data.items={self.items}: the {self.kind} task "
                f"takes {least} steps. Raise the one, or lower the other."
            )
        if self.kind == "associative" and self.items > self.cues:
            raise UserError(f"data.items={self.items} pairs need as many keys, and data.cues={self.cues}. Raise that.")

    def _memory_task(self, index: int, length: int, rng: np.random.Generator) -> Sequence:
        values, labels = {
            "adding": lambda: memory_tasks.adding(length, rng),
            "copy": lambda: memory_tasks.copying(length, self.items, self.cues, rng),
            "parity": lambda: memory_tasks.parity(length, rng),
            "associative": lambda: memory_tasks.associative(length, self.items, self.cues, rng),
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
