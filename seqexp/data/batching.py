"""Lay sequences into lanes, and cut the lanes into windows."""

from __future__ import annotations

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import islice, pairwise
from typing import Any, ClassVar

import numpy as np

from seqexp.base.bounds import Count, Share
from seqexp.data.dataset import Dataset
from seqexp.data.readers import Reader, Steps, open_reader
from seqexp.data.window import Window
from seqexp.errors import UserError


def lockstep(
    sequences: Iterable[Iterable[Any]], size: int, window: int, pad: float = 0, trim: bool = False, horizon: int = 0
) -> Iterator[Window]:
    """Batch sequences of any lengths into windows, a group at a time.

    `size` sequences start together. Each keeps its lane, padded until all have ended; then the next ones start.

    Args:
        sequences: Arrays of [T] or [T,F], or iterables of steps, which are read only as far as they are needed.
            A step is a number, a vector or an (input, target) tuple.
        size: The number of lanes, B.
        window: The number of steps in a window.
        pad: The value of the inputs and targets where a lane has no step.
        trim: Drop the last steps where every lane is padding, and the lanes that got no sequence.
        horizon: If above 0, a step gets the targets of that many later steps, as [window,B,horizon,...].

    Yields:
        Windows whose inputs are [window,B] or [window,B,F].
    """
    _check_shape(size, window)
    readers = _readers(sequences, horizon)
    while group := _take(readers, size):
        lanes = dict(enumerate(group))
        while lanes:
            draft = _Draft(len(group) if trim else size, horizon)
            longest = 0
            for lane, reader in list(lanes.items()):
                count, ended = draft.add(reader, lane, 0, window)
                longest = max(longest, count)
                if ended:
                    del lanes[lane]
            yield draft.finish(longest if trim else window, pad)


def packed(
    sequences: Iterable[Iterable[Any]], size: int, window: int, pad: float = 0, horizon: int = 0
) -> Iterator[Window]:
    """Batch sequences of any lengths into windows, with padding only at the very end.

    The earliest free lane (the lowest, on a tie) takes the next sequence, in mid-window too.

    Args:
        sequences: Arrays of [T] or [T,F], or iterables of steps, which are read only as far as they are needed.
            A step is a number, a vector or an (input, target) tuple.
        size: The number of lanes, B.
        window: The number of steps in a window.
        pad: The value of the inputs and targets where a lane has no step.
        horizon: If above 0, a step gets the targets of that many later steps, as [window,B,horizon,...].

    Yields:
        Windows whose inputs are [window,B] or [window,B,F].
    """
    _check_shape(size, window)
    readers = _readers(sequences, horizon)
    filled = (reader for reader in readers if not reader.is_empty())
    lanes = dict(enumerate(_take(readers, size)))
    while True:
        draft = _Draft(size, horizon)
        free = [(0, lane) for lane in range(size)]
        while free:
            at, lane = heapq.heappop(free)
            reader = lanes.pop(lane, None) or next(filled, None)
            if reader is None:
                continue
            count, ended = draft.add(reader, lane, at, window - at)
            if not ended:
                lanes[lane] = reader
            elif at + count < window:
                heapq.heappush(free, (at + count, lane))
        if not draft.inputs:
            return
        yield draft.finish(window, pad)


def runs(steps: Steps, size: int, horizon: int = 0) -> list[Steps]:
    """Cut one sequence into `size` runs whose lengths differ by at most 1. No target is lost at a cut."""
    short, extra = divmod(len(steps.inputs), size)
    cuts = [lane * short + min(lane, extra) for lane in range(size + 1)]
    return [steps.part(a, b, horizon) for a, b in pairwise(cuts)]


def _check_shape(size: int, window: int) -> None:
    if size < 1 or window < 1:
        raise UserError(f"size and window must be at least 1, not {size} and {window}.")


def _readers(sequences: Iterable[Iterable[Any]], horizon: int) -> Iterator[Reader]:
    return (open_reader(sequence, number, horizon) for number, sequence in enumerate(sequences))


def _take(readers: Iterator[Reader], count: int) -> list[Reader]:
    """The next sequences that have a step. All are opened before any is waited for, so live ones start together."""
    taken: list[Reader] = []
    while len(taken) < count and (opened := list(islice(readers, count - len(taken)))):
        taken += [reader for reader in opened if not reader.is_empty()]
    return taken


class _Draft:
    """Collects a window's pieces, to place them all with a few array operations however many they are."""

    def __init__(self, size: int, horizon: int) -> None:
        self.size, self.horizon = size, horizon
        self.inputs: list[np.ndarray] = []
        self.truth: list[np.ndarray] = []
        self.places: list[int] = []

    def add(self, reader: Reader, lane: int, at: int, room: int) -> tuple[int, bool]:
        """Read up to `room` steps into `lane` from step `at`. Returns their count, and whether the sequence ended."""
        inputs, truth, ended = reader.read(room)
        count = len(inputs)
        self.inputs.append(inputs)
        if truth is not None:
            self.truth.append(truth)
        self.places += (at * self.size + lane, count, reader.number, reader.position, reader.fresh, ended)
        reader.position += count
        reader.fresh = False
        return count, ended

    def finish(self, length: int, pad: float) -> Window:
        corner, count, number, position, fresh, ended = np.array(self.places).reshape(-1, 6).T
        piece = np.repeat(np.arange(len(count)), count)
        within = np.arange(len(piece)) - (np.cumsum(count) - count)[piece]
        # For each cell of the window, its row among the pieces' rows. Padding gets -1: a row added at the end.
        rows = np.full((length, self.size), -1)
        rows.reshape(-1)[corner[piece] + within * self.size] = np.arange(len(piece))

        def spread(parts: list[np.ndarray], fill: float) -> np.ndarray:
            return _with_last_row(parts, fill).take(rows, axis=0)

        def marks(cells: np.ndarray) -> np.ndarray:
            marked = np.zeros(rows.shape, bool)
            marked.reshape(-1)[cells] = True
            return marked

        valid = rows >= 0
        targets, scored = None, valid
        if self.truth and len(self.truth) != len(self.inputs):
            raise ValueError("Some sequences have targets and some have none.")
        if self.truth and self.horizon:
            held = np.array([len(truth) for truth in self.truth])
            ahead = within[:, None] + np.arange(1, self.horizon + 1)
            ahead = np.where(ahead < held[piece, None], ahead + (np.cumsum(held) - held)[piece, None], -1)
            targets = _with_last_row(self.truth, np.nan).take(spread([ahead], -1), axis=0)
        elif self.truth:
            targets = spread(self.truth, pad)
        if targets is not None and targets.dtype.kind == "f":
            scored = valid & any_present(targets)
        return Window(
            inputs=spread(self.inputs, pad),
            targets=targets,
            valid=valid,
            scored=scored,
            start=marks(corner[fresh > 0]),
            end=marks((corner + (count - 1) * self.size)[ended > 0]),
            sequence=spread([number[piece]], -1),
            position=spread([position[piece] + within], -1),
        )


def any_present(targets: np.ndarray) -> np.ndarray:
    """[T,B]: the step has a target that is not NaN."""
    present = ~np.isnan(targets).reshape(*targets.shape[:2], -1)
    return present @ np.ones(present.shape[-1], bool)  # several times quicker than any() along a short axis


def _with_last_row(parts: list[np.ndarray], fill: float) -> np.ndarray:
    """Join `parts` and add a row of `fill`, in their own dtype unless that cannot hold it."""
    dtype = parts[0].dtype
    if dtype.kind != "f":
        whole = np.isfinite(fill) and fill == int(fill)
        dtype = np.promote_types(dtype, np.min_scalar_type(int(fill)) if whole else np.float64)
    return np.concatenate([*parts, np.full((1, *parts[0].shape[1:]), fill, dtype)])


@dataclass(frozen=True, kw_only=True)
class Batching(ABC):
    """Lays the training sequences into lanes, and cuts the lanes into windows. Subclass it for another layout.

    Each field is a config key under `batching.`.

    Args:
        size: The number of lanes.
        window: The steps in a window, which is how far back the gradient reaches.
        shuffle: Take whole sequences in a new order in each epoch.
        stride: The new steps in each window, which alone are scored. null is all. See docs/truncation.md#the-family.
        jitter: Each window's length is drawn evenly, down to this share below `batching.window`.
    """

    size: Count = 32
    window: Count = 32
    shuffle: bool = True
    stride: Count | None = None
    jitter: Share = 0.0

    name: ClassVar[str]
    in_groups: ClassVar[bool] = False
    """Once all lanes have ended, the next sequences wait for a new window. See `stretches`."""
    cuts_sequences: ClassVar[bool] = False
    """A sequence's parts may go to different lanes."""

    @property
    def new_steps(self) -> int:
        """The most steps by which a window goes on."""
        return self.stride or self.window

    @property
    def shortest(self) -> int:
        """The least length that `jitter` draws."""
        return max(math.ceil(round(self.window * (1 - self.jitter), 6)), 1)

    def check(self) -> None:
        """Refuse settings that cannot be trained with."""
        if self.new_steps > self.window:
            raise UserError(
                f"batching.stride={self.stride} is above batching.window={self.window}, and would skip steps. "
                "Lower it. To update less often, use trainer.accumulate."
            )

    def as_kind(self, kind: type[Batching]) -> Batching:
        """Another kind of batching, with these settings."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(Batching)})

    def shuffled(self, sequences: list[Steps], rng: np.random.Generator, horizon: int) -> list[Steps]:
        """An epoch's sequences, in the order that `rng` draws."""
        return [sequences[index] for index in rng.permutation(len(sequences)).tolist()]

    def by_stride(self) -> Batching:
        """The batching whose windows are this one's new steps."""
        return replace(self, window=self.stride, stride=None) if self.stride else self

    def stretches(self, lengths: list[int]) -> list[int]:
        """The steps that an epoch of such sequences takes: as one number or, `in_groups`, one for each group."""
        return [replace(self, window=1).count(lengths)]

    def settle(self, dataset: Dataset) -> Batching:
        """Choose the batching that suits `dataset`, or raise a UserError. By default it is this one."""
        return self

    def whole(self, dataset: Dataset, needs: str) -> Batching:
        """The batching that starts each sequence with a window and holds it whole, for the part that `needs` that."""
        longest, cause = max(map(len, dataset.train)), f"{needs} needs each sequence whole in one window"
        if dataset.stream:
            raise UserError(
                f"{cause}, and a generator's steps come one by one. Use block=plain, or save them to a file."
            )
        if self.new_steps != self.window or self.jitter:
            key = f"jitter={self.jitter}" if self.jitter else f"stride={self.stride}"
            raise UserError(f"{cause}, and batching.{key} would cut it. Leave that out, or use block=plain.")
        if self.name == "auto":
            size = min(self.size, len(dataset.train))
            dataset.notes.append(f"{cause}: using batching=lockstep batching.window={longest} batching.size={size}.")
            return Lockstep(size=size, window=longest, shuffle=self.shuffle)
        if self.name != "lockstep" or self.window < longest:
            raise UserError(f"{cause}. Use batching=auto, or batching=lockstep batching.window={longest}.")
        return self

    @abstractmethod
    def windows(self, sequences: Iterable[Any], horizon: int = 0) -> Iterator[Window]:
        """Cut one epoch into windows of [T,B] steps.

        Args:
            sequences: In the epoch's order, and as `lockstep` and `packed` take them.
            horizon: How many later steps' targets each step gets. 0 is for its own.
        """

    @abstractmethod
    def count(self, lengths: list[int]) -> int:
        """Count the windows that sequences of these `lengths` give in this order, for schedules and progress."""


class Lockstep(Batching):
    """Sequences start in groups, and each group waits for its longest."""

    name = "lockstep"
    in_groups = True

    def windows(self, sequences: Iterable[Any], horizon: int = 0) -> Iterator[Window]:
        """Cut an epoch with `lockstep`."""
        return lockstep(sequences, self.size, self.window, horizon=horizon)

    def count(self, lengths: list[int]) -> int:
        """Count the windows of each group's longest sequence."""
        return sum(-(-longest // self.window) for longest in self.stretches(lengths))

    def stretches(self, lengths: list[int]) -> list[int]:
        """Each group takes as long as its longest sequence."""
        lengths = [length for length in lengths if length]
        return [max(lengths[at : at + self.size]) for at in range(0, len(lengths), self.size)]


class Packed(Batching):
    """A lane takes the next sequence as soon as its own ends."""

    name = "packed"

    def windows(self, sequences: Iterable[Any], horizon: int = 0) -> Iterator[Window]:
        """Cut an epoch with `packed`."""
        return packed(sequences, self.size, self.window, horizon=horizon)

    def count(self, lengths: list[int]) -> int:
        """Count the windows of the lane that ends last."""
        ends = [0] * min(self.size, len(lengths))
        for length in lengths:
            heapq.heapreplace(ends, ends[0] + length)
        return -(-max(ends, default=0) // self.window)


class Contiguous(Batching):
    """One long sequence, cut into a run for each lane."""

    name = "contiguous"
    cuts_sequences = True

    def settle(self, dataset: Dataset) -> Batching:
        """Refuse data that is not one sequence in memory."""
        if dataset.stream or len(dataset.train) > 1:
            has = "is a generator" if dataset.stream else f"has {len(dataset.train):,} sequences"
            raise UserError(
                f"batching=contiguous cuts one long sequence, but the training data {has}. "
                "Use batching=packed or batching=lockstep."
            )
        return self

    def windows(self, sequences: Iterable[Any], horizon: int = 0) -> Iterator[Window]:
        """Cut the sequence into runs, and those into windows."""
        (steps,) = sequences
        return lockstep(runs(steps, self.size, horizon), self.size, self.window, horizon=horizon)

    def count(self, lengths: list[int]) -> int:
        """Count the windows of the longest run."""
        return -(-sum(lengths) // (self.size * self.window))


class Even(Contiguous):
    """All sequences end to end, cut into a run for each lane. No lane idles, however few or unequal they are."""

    name = "even"

    def settle(self, dataset: Dataset) -> Batching:
        """Take no more lanes than the data fills for a window. A generator cannot be cut, and goes in lockstep."""
        if dataset.stream:
            return self.as_kind(Lockstep)
        return replace(self, size=min(self.size, -(-sum(map(len, dataset.train)) // self.window)))

    def shuffled(self, sequences: list[Steps], rng: np.random.Generator, horizon: int) -> list[Steps]:
        """Begin anywhere in the first one. With the same cuts in each epoch, a cell would learn to count from them."""
        first, *others = super().shuffled(sequences, rng, horizon)
        cut = int(rng.integers(len(first.inputs) or 1))
        return [first.part(cut, len(first.inputs), horizon), *others, first.part(0, cut, horizon)]

    def windows(self, sequences: Iterable[Any], horizon: int = 0) -> Iterator[Window]:
        """Hand `packed` the runs' parts, in the order in which their lanes come free."""
        sequences = list(sequences)
        short, extra = divmod(sum(len(steps.inputs) for steps in sequences), self.size)
        parts, lane, filled = [], 0, 0
        for steps in sequences:
            at = 0
            while count := min(len(steps.inputs) - at, short + (lane < extra) - filled):
                parts.append((filled, lane, steps.part(at, at + count, horizon)))
                at, filled = at + count, filled + count
                if filled == short + (lane < extra):
                    lane, filled = lane + 1, 0
        return packed((part for *_, part in sorted(parts)), self.size, self.window, horizon=horizon)


class Auto(Packed):
    """`contiguous` for one sequence, `packed` for several, `lockstep` for a generator."""

    name = "auto"

    def settle(self, dataset: Dataset) -> Batching:
        """Choose by the kind of data, and keep the settings."""
        return self.as_kind(Lockstep if dataset.stream else Contiguous if len(dataset.train) == 1 else Packed)
