"""What a source hands on: sequences in their own units, in splits."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.objects import unmasked
from seqexp.data.time.clock import Clock
from seqexp.data.time.intervals import Interval
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import UserError

SPLITS = ("train", "valid", "test")


@dataclass(slots=True)
class Sequence:
    """One series, text or recording of T steps, in its own units: what a source reads, and what state runs along.

    Args:
        id: Its name in predictions, reports and messages.
        values: [T,F] numbers, NaN or masked where one is missing; or [T] token ids.
        labels: [T,K] for one target a step, [1,K] for one a sequence. NaN, None or "" is a missing label.
        times: [T] dates or numbers, which predictions are given back with.
        warmup: So many steps at the head belong to an earlier split: they warm the state and are no targets.
        first: The position of the first step, where this is a part of a longer sequence.
        unfinished: Reading stopped before the sequence's end, so its last step here is not its last.
        clock: The interval and the zone of `times`. Without it they have no zone, and show their own interval.
        earlier: The values before `first`, where this is a part of a longer sequence. They give MASE its scale.
        column: Set by the task, where targets are forecast apart: the one that this sequence stands for.
        id_columns: The user's own columns that make up `id`, with their values. Predictions are given back with them.
    """

    id: str
    values: np.ndarray
    labels: np.ndarray | None = None
    times: np.ndarray | None = None
    warmup: int = 0
    first: int = 0
    unfinished: bool = False
    clock: Clock | None = None
    earlier: np.ndarray | None = None
    column: int | None = None
    id_columns: dict[str, str | int] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.values, np.ma.MaskedArray) or isinstance(self.labels, np.ma.MaskedArray):
            self.values, self.labels = unmasked(self.values), unmasked(self.labels, labels=True)

    def __len__(self) -> int:
        return len(self.values)

    def times_at(self, steps: np.ndarray) -> np.ndarray:
        """The times of [S] steps, counted from 0. Past the sequence's end, they go on as its own times did."""
        assert self.times is not None
        leads = steps - (len(self.times) - 1)
        furthest = leads.max(initial=0)
        if furthest == 0:
            return self.times[steps]
        later = (self.clock or Clock.of(self.times)).after(self.times, np.arange(1, furthest + 1))
        return np.where(leads > 0, later[np.maximum(leads - 1, 0)], self.times.take(steps, mode="clip"))

    def shown_times(self, steps: np.ndarray) -> np.ndarray:
        """`times_at`, as a person would write them, in the input's own zone. Each is worked out only once."""
        low, high = (steps.min(), steps.max() + 1) if len(steps) else (0, 0)
        return (self.clock or Clock()).shown(self.times_at(np.arange(low, high)))[steps - low]


class Stream(ABC):
    """Training data that is read while the model trains, one step at a time, and may never end.

    A source sets it as `Dataset.stream`, and gives its first steps as `Dataset.train`, to fit the scaling on.
    """

    @abstractmethod
    def sequences(self, epoch: int, lanes: int) -> Iterator[Iterable[Any]]:
        """Begin an epoch. Epoch 0 yields the steps of `Dataset.train` too.

        Args:
            epoch: Counted from 0.
            lanes: How many of the sequences are read at once.

        Returns:
            An iterator of sequences, which the caller closes. Each is an iterable of steps: [F] arrays, or tuples of
            that and a [K] array where `Dataset.train` has labels.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop whatever is still being pulled."""


class Pending(NamedTuple):
    """A held-out split that is being read while the model trains."""

    head: list[Sequence]
    """Its first steps."""
    whole: Future[list[Sequence]]


@dataclass
class Dataset:
    """What a source returns: the sequences of each split, and what their columns mean.

    Args:
        train: The sequences to train on. There is at least one.
        valid: The sequences that choose the best weights. A split that does not exist is an empty list.
        test: The sequences that are scored at the end.
        features: The names of the F columns of `values`. By default f0, f1, ...
        label_names: The names of the K columns of `labels`. By default `label`, or label0, label1, ...
        forecast: The features or labels that a forecast predicts. By default every feature.
        classes: Classes that the labels of `train` may lack.
        vocabulary: The tokens, where `values` are token ids.
        stream: If set, training reads this, and `train` is only its first steps.
        pending: The held-out splits that are being read beside the `stream`. Each is empty until `wait_for` it.
        scale: Whether to standardise numbers.
        notes: What was skipped, guessed or replaced, for the user to read.
        warnings: What may make the results misleading.
        doubts: What a new run is refused for, each with its cure. A run that has begun on this data goes on.
        facts: Further findings, as JSON values, which `describe` reports.
        dialect: How the files were spelled, such as their date format. The run keeps it as `encoding.dialect`, for the
            source to read a later file that is too short to tell.
        known: The features whose future is known. A forecast does not predict them.
        categories: The levels of each feature that is a category. Its values are 1 + a level's index, or 0 if unseen.
        decided: The plain value that each `auto` key of the source took, as in `{"time": "ts"}`. It is printed, and the
            run stores it in place of `auto`, so that later files are read with it.
        text_checksums: A digest of each held-out split's text, which is the same under any tokenizer.
    """

    train: list[Sequence]
    valid: list[Sequence] = field(default_factory=list)
    test: list[Sequence] = field(default_factory=list)
    features: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()
    forecast: tuple[str, ...] = ()
    classes: tuple[Any, ...] = ()
    vocabulary: Vocabulary | None = None
    stream: Stream | None = None
    scale: bool = True
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    dialect: dict[str, str] = field(default_factory=dict)
    known: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    decided: dict[str, Any] = field(default_factory=dict)
    text_checksums: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    pending: dict[str, Pending] = field(default_factory=dict)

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
    def interval(self) -> Interval | None:
        """The usual time between training steps, where there are times."""
        longest = max(self.train, key=len)
        return None if longest.times is None else (longest.clock or Clock.of(longest.times)).interval

    @property
    def splits(self) -> dict[str, list[Sequence]]:
        """The splits that exist."""
        return {name: getattr(self, name) for name in SPLITS if getattr(self, name)}

    def wait_for(self, name: str) -> None:
        """Take a `pending` split in once it is read, or raise what ended its reading."""
        whole = self.pending[name].whole
        while not whole.done():
            wait([whole], timeout=0.1)  # in slices, so that Ctrl-C is seen on every system
        getattr(self, name).extend(whole.result())
        del self.pending[name]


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
