"""What a source hands on: sequences in their own units, in splits."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import UserError

SPLITS = ("train", "valid", "test")


@dataclass(slots=True)
class Sequence:
    """One sequence of T steps."""

    id: str
    values: np.ndarray
    """[T,F] numbers, NaN where one is missing; or [T] token ids."""
    labels: np.ndarray | None = None
    """[T,K] for one target a step, [1,K] for one a sequence. NaN, None or "" is a missing label."""
    times: np.ndarray | None = None
    warmup: int = 0
    """So many steps at the head belong to an earlier split: they warm the state and are no targets."""
    first: int = 0
    """The position of the first step, where this is a part of a longer sequence."""
    unfinished: bool = False
    """Reading stopped before the sequence's end, so its last step here is not its last."""

    def __len__(self) -> int:
        return len(self.values)


class Stream(ABC):
    """Training sequences that come one step at a time, and may never end."""

    @abstractmethod
    def head(self) -> list[Sequence]:
        """The first steps, to fit the encoding on. `sequences` still yields them in epoch 0."""

    @abstractmethod
    def sequences(self, epoch: int, lanes: int) -> Iterator[Iterable[Any]]:
        """An epoch's sequences, of which `lanes` are read at once. The caller closes the iterator.

        A step is an [F] array, or a tuple of that and a [K] array where the head has labels.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop whatever is still being pulled."""


@dataclass
class Dataset:
    """All that a source read. A split that does not exist is an empty list."""

    train: list[Sequence]
    valid: list[Sequence] = field(default_factory=list)
    test: list[Sequence] = field(default_factory=list)
    features: tuple[str, ...] = ()
    """The names of the columns of `values`. By default f0, f1, ..."""
    label_names: tuple[str, ...] = ()
    """The names of the columns of `labels`. By default `label`, or label0, label1, ..."""
    forecast: tuple[str, ...] = ()
    """The features or labels that a forecast predicts. By default every feature."""
    classes: tuple[Any, ...] = ()
    """Classes that the labels of `train` may lack."""
    vocabulary: Vocabulary | None = None
    stream: Stream | None = None
    """If set, training reads this, and `train` is only its head."""
    scale: bool = True
    """Whether to standardise numbers."""
    notes: list[str] = field(default_factory=list)
    """What was skipped, guessed or replaced, for the user to read."""
    warnings: list[str] = field(default_factory=list)
    """What may make the results misleading."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Further findings, as JSON values, which `describe` reports."""
    habits: dict[str, str] = field(default_factory=dict)
    """How the files were spelled, for the source to find in the encoding when it reads a later one."""

    def __post_init__(self) -> None:
        if not self.train:
            raise UserError("data.train holds no sequence to train on.")
        first = self.train[0]
        if self.vocabulary is None and not self.features:
            self.features = tuple(f"f{index}" for index in range(first.values.shape[1]))
        if first.labels is not None and not self.label_names:
            width = first.labels.shape[1]
            self.label_names = ("label",) if width == 1 else tuple(f"label{index}" for index in range(width))

    @property
    def splits(self) -> dict[str, list[Sequence]]:
        """The splits that exist."""
        return {name: getattr(self, name) for name in SPLITS if getattr(self, name)}


def blocks(arrays: Iterable[np.ndarray], rows: int = 1 << 16) -> Iterator[np.ndarray]:
    """The rows of all `arrays` in blocks of bounded size: quick on short arrays, and light on mapped ones."""
    waiting: list[np.ndarray] = []
    count = 0
    for array in arrays:
        for part in (array,) if len(array) <= rows else (array[at : at + rows] for at in range(0, len(array), rows)):
            waiting.append(part)
            count += len(part)
            if count >= rows:
                yield np.concatenate(waiting)
                waiting, count = [], 0
    if count:
        yield np.concatenate(waiting)


def checksum(sequences: list[Sequence]) -> str:
    """A digest of the values and labels as they were read, whatever file they came from."""
    digest = hashlib.sha256(np.array([(len(s), s.warmup) for s in sequences], np.int64).tobytes())
    for block in blocks(s.values for s in sequences):
        digest.update(np.ascontiguousarray(block).tobytes())
    for block in blocks(s.labels for s in sequences if s.labels is not None):
        digest.update(block.tobytes() if block.dtype.kind in "biuf" else repr(block.tolist()).encode())
    return digest.hexdigest()
