"""Read a model's gates and outputs out of its windows, sequence by sequence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from seqexp.data.batching import packed
from seqexp.data.carry import Setting
from seqexp.data.dataset import Sequence
from seqexp.data.feed import Batch
from seqexp.inference.inputs import input_length
from seqexp.training.checkpoint import Arrays

if TYPE_CHECKING:
    from seqexp.nn.model import Model
    from seqexp.training.scoring import Passed, Scorer

FILE = "activations.npz"


class Seen(NamedTuple):
    passed: Passed
    gates: Arrays
    own: np.ndarray
    """[T,B]: the real steps, without those that only warm the state."""


def captured_names(model: Model) -> list[str]:
    """Each layer's gates and state, as in `layer0/update`."""
    return [f"{layer}/{name}" for layer in model.layers for name in (*model.cell.gate_names, *model.cell.state_names)]


def gates_of(passed: Passed) -> Arrays:
    return {name: gate.numpy() for name, gate in passed.unrolled.gates.items()}


def unlabelled(sequences: list[Sequence]) -> list[Sequence]:
    """Running a model needs no labels, and new data may hold a class that it does not know."""
    return [sequence if sequence.labels is None else replace(sequence, labels=None) for sequence in sequences]


def watch(scorer: Scorer, sequences: list[Sequence], shape: tuple[int, ...] | None = None) -> Iterator[Seen]:
    """With a `shape`, the sequences are packed into [T,B] windows: one that is compiled already saves a second."""
    own_from = np.array([sequence.first + sequence.warmup for sequence in sequences])
    for passed in scorer.passes(_packed(scorer, sequences, *shape)) if shape else _passes(scorer, sequences):
        window = passed.batch.window
        yield Seen(passed, gates_of(passed), window.valid & (window.position >= own_from[window.sequence]))


def collect(
    scorer: Scorer,
    sequences: list[Sequence],
    read: Callable[[Passed], Mapping[str, np.ndarray]],
    tail: int | None = None,
) -> list[Arrays]:
    """For each sequence, the rows that `read` finds in its windows' [T,B,...] arrays: all, or the last `tail`.

    A sequence with no step gets an empty dictionary.
    """
    lengths = [input_length(sequence, scorer.model.encoding) for sequence in sequences]
    skipped = [max(length - (tail or length), 0) for length in lengths]
    collected: list[Arrays] = [{} for _ in sequences]
    for passed in _passes(scorer, unlabelled(sequences)):
        window, arrays = passed.batch.window, read(passed)
        for lane, count in enumerate(window.valid.sum(axis=0).tolist()):
            number = int(window.sequence[0, lane])
            at = int(window.position[0, lane]) - sequences[number].first - skipped[number]
            for name, array in arrays.items() if count and at + count > 0 else ():
                if name not in collected[number]:
                    shape = (lengths[number] - skipped[number], *array.shape[2:])
                    collected[number][name] = np.empty(shape, array.dtype)
                collected[number][name][max(at, 0) : at + count] = array[max(-at, 0) : count, lane]
    return collected


def _passes(scorer: Scorer, sequences: list[Sequence]) -> Iterator[Passed]:
    from seqexp.training.scoring import Scorer

    whole = Scorer(scorer.model, scorer.carry, scorer.window, scorer.size)  # never one sequence cut into lanes
    return whole.passes(whole.batches(sequences))


def _packed(scorer: Scorer, sequences: list[Sequence], length: int, size: int) -> Iterator[Batch]:
    encoding = scorer.model.encoding
    steps = (encoding.steps(sequence, number) for number, sequence in enumerate(sequences))
    for window in encoding.windows(packed(steps, size, length, horizon=encoding.horizon)):
        yield Batch(window, scorer.carry.resets(window, Setting(scorer.window, encoding.end_of_sentence)))


class Pooled:
    """Every gate at each sequence's last step, and its mean. Nothing is kept for a step."""

    def __init__(self, model: Model, sequences: list[Sequence]) -> None:
        self.ids = np.array([sequence.id for sequence in sequences], str)
        self.lengths = np.array([input_length(one, model.encoding) - one.warmup for one in sequences], np.int64)
        shape = (len(sequences), model.cell.size)
        self._last = {name: np.zeros(shape, np.float32) for name in captured_names(model)}
        self._sums = {name: np.zeros(shape) for name in self._last}

    @staticmethod
    def bytes_a_sequence(model: Model) -> int:
        return 2 * 4 * model.cell.size * len(captured_names(model))

    def add(self, seen: Seen) -> None:
        window = seen.passed.batch.window
        lanes, steps = np.nonzero(seen.own.T)  # lane by lane, so that a sequence's steps lie together
        owners, ends = window.sequence[steps, lanes], window.end[steps, lanes]
        heads = np.flatnonzero(np.diff(owners, prepend=-1))
        for name, gate_TBH in seen.gates.items():
            rows_NH = gate_TBH[steps, lanes]
            self._last[name][owners[ends]] = rows_NH[ends]
            self._sums[name][owners[heads]] += np.add.reduceat(rows_NH, heads)

    @cached_property
    def arrays(self) -> Arrays:
        """[N,H] under names such as `last/layer0/update`. Nothing can be added once they are read."""
        arrays = {f"last/{name}": last for name, last in self._last.items()}
        for name in self._last:
            arrays[f"mean/{name}"] = (self._sums.pop(name) / np.maximum(self.lengths[:, None], 1)).astype(np.float32)
        return arrays

    def write(self, file: IO[bytes]) -> None:
        np.savez(file, allow_pickle=False, ids=self.ids, lengths=self.lengths, **self.arrays)
