"""`data=npy`: dense or ragged arrays in `.npy` and `.npz` files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from seqexp.data.dataset import SPLITS, Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.sources.arrays.axes import sideways_doubts
from seqexp.data.sources.arrays.files import load
from seqexp.data.sources.arrays.layouts import to_sequences
from seqexp.data.sources.arrays.padding import padding_of
from seqexp.data.sources.numeric import Recorded
from seqexp.data.splits import Splits
from seqexp.errors import UserError

_LABEL_KEYS = {"train": "labels", "valid": "valid_labels", "test": "test_labels"}


@dataclass(frozen=True, kw_only=True)
class Npy(Recorded):
    """Reads dense or ragged arrays.

    Args:
        labels: A file of labels for `data.train`.
        valid_labels: A file of labels for `data.valid`.
        test_labels: A file of labels for `data.test`.
        axes: The order of the series (N), time (T) and feature (F) axes, such as `NFT`.
    """

    labels: str | None = None
    valid_labels: str | None = None
    test_labels: str | None = None
    axes: str | None = None

    path_keys: ClassVar[tuple[str, ...]] = (*SPLITS, *_LABEL_KEYS.values())

    def read(self, task: str) -> Dataset:
        """Read the splits that are named, and hold out the others."""
        notes: list[str] = []
        training = self.training(notes)
        dataset = self.dataset({"train": training} | self._held_out(notes), notes)
        dataset.doubts += [] if self.axes else sideways_doubts(training, self.train or "The training data")
        if _are_padded_ids(training):
            doubt = f"{self.train} looks like rows of token ids with padding, which data=tokens reads."
            if self.axes:
                dataset.notes.append(f"{doubt} Here they are numbers, and so is the padding.")
            else:
                dataset.doubts.append(f"{doubt} To read it as numbers, set data.axes=NT, or data.axes=TF.")
        return dataset

    def training(self, notes: list[str]) -> list[Sequence]:
        """The sequences that the missing splits are held out from."""
        return self._split("train", self.train, notes)

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read an array file, with the targets of `test_labels`."""
        return self.as_trained(self._split("test", path, []), encoding, path, scored=True)

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read an array file, with no targets."""
        sequences = to_sequences(load(path, "input"), path, [], axes=self.axes)
        return self.as_trained(sequences, encoding, path, scored=False)

    def _held_out(self, notes: list[str]) -> Splits:
        splits = {}
        for name in SPLITS[1:]:
            if path := getattr(self, name):
                splits[name] = self._split(name, path, notes)
            elif getattr(self, _LABEL_KEYS[name]):
                raise UserError(f"data.{_LABEL_KEYS[name]} is set, but data.{name} is not. Set both, or neither.")
        return splits

    def _split(self, name: str, path: str | None, notes: list[str]) -> list[Sequence]:
        content, key = load(path, f"data.{name}"), _LABEL_KEYS[name]
        labels = getattr(self, key)
        targets = load(labels, f"data.{key}") if labels else None
        return to_sequences(content, str(path), notes, targets, labels, self.axes)


def _are_padded_ids(sequences: list[Sequence]) -> bool:
    """Whether an [N,T] array of them was read, as one sequence or as N."""
    rows, first = sequences[0].values, sequences[:1000]
    if len(first) > 1:
        if {sequence.values.shape for sequence in first} != {(len(rows), 1)}:
            return False
        rows = np.stack([sequence.values[:, 0] for sequence in first])
    return rows.dtype.kind in "iu" and min(rows.shape) >= 8 and padding_of(rows) is not None
