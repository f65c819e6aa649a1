"""Read a model's gates and outputs out of its windows, sequence by sequence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np

from seqexp.data.batching.lanes import packed
from seqexp.data.dataset import Sequence
from seqexp.data.limits import check_fits
from seqexp.data.window import Batch, Window
from seqexp.nn.model import Model
from seqexp.nn.passes import BACKWARD
from seqexp.nn.readout import Unrolled
from seqexp.training.checkpoint import Arrays
from seqexp.training.scoring import Scorer

FILE = "activations.npz"


class Activations(NamedTuple):
    """A window, and what the layers made of it."""

    window: Window
    unrolled: Unrolled
    gates: Arrays
    own: np.ndarray
    """[T,B]: the real steps, without those that only warm the state."""


def gates_of(batch: Batch, unrolled: Unrolled) -> Arrays:
    """A window's gates and state, as [T,B,N] arrays."""
    return {name: gate.numpy() for name, gate in unrolled.gates.items()}


def unlabelled(sequences: list[Sequence]) -> list[Sequence]:
    """The sequences without their labels: running a model needs none, and new data may hold an unknown class."""
    return [sequence if sequence.labels is None else replace(sequence, labels=None) for sequence in sequences]


def watch(scorer: Scorer, sequences: list[Sequence], shape: tuple[int, ...] | None = None) -> Iterator[Activations]:
    """Run the model over the sequences. They are packed into any [T,B] `shape`: a compiled one saves a second."""
    own_from = np.array([sequence.first + sequence.warmup for sequence in sequences])
    passes = scorer.passes(_packed(scorer, sequences, *shape)) if shape else _passes(scorer, sequences)
    for batch, unrolled in passes:
        own = batch.window.valid & (batch.window.position >= own_from[batch.window.sequence])
        yield Activations(batch.window, unrolled, gates_of(batch, unrolled), own)


def collect(
    scorer: Scorer,
    sequences: list[Sequence],
    read: Callable[[Batch, Unrolled], Mapping[str, np.ndarray]],
    tail: int | None = None,
    spans: list[range] | None = None,
    gates: bool = True,
) -> list[Arrays]:
    """For each sequence, the rows that `read` finds in its windows' [T,B,...] arrays: all, a `tail` or a span.

    A sequence with no step gets an empty dictionary. Targets that are forecast apart count as a sequence each.
    Without `gates`, which `read` then cannot have, a cell's quicker window form serves.
    """
    sequences = scorer.task.per_lane(sequences)
    spans = spans or [range(scorer.task.length(sequence))[-(tail or 0) :] for sequence in sequences]
    steps = sum(map(len, spans))
    collected: list[Arrays] = [{} for _ in sequences]
    for batch, unrolled in _passes(scorer, unlabelled(sequences), gates):
        window, arrays = batch.window, read(batch, unrolled)
        step_bytes = sum(array[0, 0].nbytes for array in arrays.values())
        check_fits(2 * steps * step_bytes, "The outputs", "Give less data, or forecast with origins=last.")
        for lane, count in enumerate(window.valid.sum(axis=0).tolist()):
            number = int(window.sequence[0, lane])
            size = len(spans[number])
            at = int(window.position[0, lane]) - sequences[number].first - spans[number].start  # within the span
            start, stop = max(at, 0), min(at + count, size)
            if start >= stop:
                continue
            for name, array in arrays.items():
                if name not in collected[number]:
                    collected[number][name] = np.empty((size, *array.shape[2:]), array.dtype)
                collected[number][name][start:stop] = array[start - at : stop - at, lane]
    return collected


def _passes(scorer: Scorer, sequences: list[Sequence], gates: bool = True) -> Iterator[tuple[Batch, Unrolled]]:
    whole = replace(scorer, lanes=1)  # never one sequence cut into lanes
    return whole.passes(whole.batches(sequences), gates)


def _packed(scorer: Scorer, sequences: list[Sequence], length: int, size: int) -> Iterator[Batch]:
    task = scorer.task
    setting = task.carry_setting(scorer.window)
    steps = (task.steps(sequence, number) for number, sequence in enumerate(sequences))
    for window in task.encoded(packed(steps, size, length, horizon=task.encoding.horizon)):
        yield Batch(window, scorer.carry.resets(window, setting))


class Pooled:
    """Every gate at each sequence's last step, and its mean. Nothing is kept for a step."""

    def __init__(self, scorer: Scorer, sequences: list[Sequence]) -> None:
        self.ids = np.array([sequence.id for sequence in sequences], str)
        self.lengths = np.array([scorer.task.length(sequence) - sequence.warmup for sequence in sequences], np.int64)
        self._last = {
            name: np.zeros((len(sequences), size), np.float32) for name, size in scorer.model.captured_widths.items()
        }
        self._sums = {name: np.zeros(last.shape) for name, last in self._last.items()}

    @staticmethod
    def bytes_a_sequence(model: Model) -> int:
        """What each sequence adds to the file."""
        return 2 * 4 * sum(model.captured_widths.values())

    def add(self, activations: Activations) -> None:
        """Count in one window."""
        window = activations.window
        lanes, steps = np.nonzero(activations.own.T)  # lane by lane, so that a sequence's steps lie together
        numbers = window.sequence[steps, lanes]
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
        for name, gate_TBH in activations.gates.items():
            rows_NH = gate_TBH[steps, lanes]
            # A backward cell ends at the first step. Its sequences are whole in one window.
            ends = firsts if name.partition("/")[0].endswith(BACKWARD) else window.end[steps, lanes]
            self._last[name][numbers[ends]] = rows_NH[ends]
            self._sums[name][numbers[firsts]] += np.add.reduceat(rows_NH, firsts)

    @cached_property
    def arrays(self) -> Arrays:
        """[N,H] under names such as `last/layer0/update`. Nothing can be added once they are read."""
        arrays = {f"last/{name}": last for name, last in self._last.items()}
        for name in self._last:
            arrays[f"mean/{name}"] = (self._sums.pop(name) / np.maximum(self.lengths[:, None], 1)).astype(np.float32)
        return arrays

    def write(self, file: IO[bytes]) -> None:
        """Write activations.npz."""
        np.savez(file, allow_pickle=False, ids=self.ids, lengths=self.lengths, **self.arrays)
