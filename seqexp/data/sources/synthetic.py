"""`data=synthetic`: seeded sequences of unequal length, whose right answer is known."""

from __future__ import annotations

import string
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge

from seqexp.base.bounds import Count, NonNegative
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.limits import check_fits
from seqexp.data.sources.npy import Npy
from seqexp.errors import UserError

Example = tuple[np.ndarray, np.ndarray]
"""One sequence of a classic test of memory: its [T,F] inputs, and its labels."""
_LETTERS = np.array(list(string.ascii_uppercase))
_MOST_PERMUTED = 7
"""Each of their 5,040 permutations is a class."""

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
        kind: The data to generate. See docs/data.md#synthetic-data.
        sequences: Total number of sequences.
        min_length: Minimum sequence length.
        max_length: Maximum sequence length.
        test_length: Length of the test sequences. null uses the training lengths.
        noise: Standard deviation of the added noise.
        cues: Number of distinct cues (`recall`), letters (`copy`, `associative`) or tokens (`mqar`).
        items: Number of letters (`copy`), pairs (`associative`, `mqar`) or elements (`permutations`) per sequence.
    """

    kind: Literal["regimes", "recall", "adding", "copy", "parity", "associative", "mqar", "permutations"] = "regimes"
    sequences: Count = 600
    min_length: Annotated[int, Ge(2)] = 60
    max_length: Annotated[int, Ge(2)] = 140
    test_length: Annotated[int, Ge(2)] | None = None
    noise: NonNegative = 0.1
    cues: Annotated[int, Ge(2)] = 4
    items: Count = 3

    def read(self, task: str) -> Dataset:
        """Make the sequences, and hold out the splits. `test_length` changes no other split than the test."""
        dataset = super().read(task)
        if self.test_length and dataset.test and not self.test:
            rng = np.random.default_rng([self.seed, self.test_length])
            made = [self._sequence(int(held_out.id), self.test_length, rng) for held_out in dataset.test]
            dataset.test = self.columns(made[0]).pick(made)
        if self.kind == "mqar":  # the filler, 0, has the embedding's first row
            tokens = tuple(map(str, range(1, self.cues)))
            return replace(dataset, categories={"f0": tokens}, classes=tokens[self.cues // 2 - 1 :])
        if self.kind == "permutations":
            orders = tuple(_orders(self.items))
            return replace(dataset, categories={"f0": orders}, classes=orders)
        return dataset

    def training(self, notes: list[str]) -> list[Sequence]:
        """Make the sequences from the seed."""
        if self.train or self.labels:
            raise UserError(
                "data=synthetic makes its own training data. To read data.train, use data=npy, ts or table."
            )
        self._check_items()
        self._check_lengths()
        width = {"associative": 2 * self.cues, "mqar": 4, "permutations": 1 + self.items}.get(self.kind, self.cues + 1)
        steps = self.max_length + self.test_share * (self.test_length or 0)
        cure = "Lower data.sequences, data.max_length or data.test_length."
        check_fits(round(self.sequences * (500 + 4 * steps * width)), "The synthetic data", cure)
        rng = np.random.default_rng(self.seed)
        lengths = rng.integers(self.min_length, self.max_length, self.sequences, endpoint=True)
        return [self._sequence(index, length, rng) for index, length in enumerate(lengths)]

    def _check_items(self) -> None:
        if self.kind in ("recall", "copy", "associative") and self.cues > len(_LETTERS):
            raise UserError(f"data.cues={self.cues}: the {self.kind} task has only {len(_LETTERS)} letters. Lower it.")
        least_cues = {"associative": self.items, "mqar": 2 * self.items + 2}.get(self.kind, 2)
        if self.cues < least_cues:
            raise UserError(
                f"data.items={self.items} pairs need data.cues={least_cues} or more, and it is {self.cues}."
            )
        if self.kind == "permutations" and not 2 <= self.items <= _MOST_PERMUTED:
            raise UserError(f"data.items={self.items}: each permutation is a class. Give from 2 to {_MOST_PERMUTED}.")

    def _check_lengths(self) -> None:
        if self.min_length > self.max_length:
            raise UserError(f"data.min_length={self.min_length} is above data.max_length={self.max_length}. Lower it.")
        items = self.items
        least = {"copy": 2 * items + 1, "associative": items + 1, "mqar": 3 * items}.get(self.kind, 2)
        for key, length in (("min_length", self.min_length), ("test_length", self.test_length)):
            if length and length < least:
                raise UserError(
                    f"data.{key}={length} is too short for data.items={items}: the {self.kind} task takes {least} "
                    "steps. Raise the one, or lower the other."
                )

    def _sequence(self, index: int, length: int, rng: np.random.Generator) -> Sequence:
        make = {"recall": self._recall, "regimes": self._regime}.get(self.kind, self._memory_task)
        return make(index, length, rng)

    def _memory_task(self, index: int, length: int, rng: np.random.Generator) -> Sequence:
        values, labels = {
            "adding": lambda: _adding(length, rng),
            "copy": lambda: _copying(length, self.items, self.cues, rng),
            "parity": lambda: _parity(length, rng),
            "associative": lambda: _associative(length, self.items, self.cues, rng),
            "mqar": lambda: _multi_query_recall(length, self.items, self.cues, rng),
            "permutations": lambda: _running_product(length, self.items, rng),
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


def _multi_query_recall(length: int, pairs: int, vocabulary: int, rng: np.random.Generator) -> Example:
    """Keys, each followed by its value. Each key then comes once more, and asks for its value (Arora et al., 2023).

    Keys are from the lower half of the tokens and values from the upper. Token 0 fills the other steps.
    """
    keys = 1 + rng.choice(vocabulary // 2 - 1, pairs, replace=False)
    values = rng.integers(vocabulary // 2, vocabulary, pairs)
    asked = 2 * pairs + rng.choice(length - 2 * pairs, pairs, replace=False)
    tokens = np.zeros((length, 1))
    tokens[: 2 * pairs : 2, 0] = tokens[asked, 0] = keys
    tokens[1 : 2 * pairs : 2, 0] = values
    labels = np.full((length, 1), "", f"U{len(str(vocabulary))}")
    labels[asked, 0] = values
    return tokens, labels


def _running_product(length: int, items: int, rng: np.random.Generator) -> Example:
    """Each token, from 1, reorders a row of letters, as CAB moves the third to the front. The row is the target."""
    orders = _orders(items)
    tokens = rng.integers(1, len(orders), length, endpoint=True)
    row, rows = orders[0], []
    for token in tokens.tolist():
        row = orders[token - 1].translate(str.maketrans(orders[0], row))
        rows.append([row])
    return tokens[:, None], np.array(rows)


@cache
def _orders(items: int) -> list[str]:
    """Every order of the first letters, the unchanged one first."""
    return ["".join(order) for order in permutations(string.ascii_uppercase[:items])]
