"""The options of `batching`: how training lays its sequences into lanes."""

from __future__ import annotations

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from seqexp.base.bounds import Count, Fraction
from seqexp.data.batching.lanes import lockstep, packed, run_edges
from seqexp.data.batching.layout import Layout
from seqexp.data.dataset import Dataset
from seqexp.data.window import Window
from seqexp.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Batching(ABC):
    """Lays the training sequences into lanes, and cuts the lanes into windows.

    Each field is a config key under `batching.`.

    Args:
        size: The batch size: the number of lanes.
        window: The truncated BPTT length, in steps.
        shuffle: Shuffle the sequences every epoch.
        stride: Steps between the starts of overlapping windows. null means no overlap. See
            docs/truncation.md#strides-jitter-and-accumulation.
        jitter: Randomly shorten each window by up to this fraction.
    """

    size: Count = 32
    window: Count = 32
    shuffle: bool = True
    stride: Count | None = None
    jitter: Fraction = 0.0

    name: ClassVar[str]
    in_groups: ClassVar[bool] = True
    """In `live_windows`, once all lanes have ended, the next sequences wait for a new window."""
    cuts_sequences: ClassVar[bool] = False
    """A sequence's parts may go to different lanes."""
    trims_windows: ClassVar[bool] = False
    """Each group of the layout is one window of its own length, and is not padded to `window`."""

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

    def resolve(self, dataset: Dataset) -> Batching:
        """Choose the batching that suits `dataset`, or raise a UserError. By default it is this one."""
        return self

    def for_lengths(self, lengths: np.ndarray, last_only: bool, notes: list[str]) -> Batching:
        """Choose the batching that suits stored sequences of these `lengths`, and say so. By default it is this one."""
        return self

    def uncut(self, dataset: Dataset, block: str) -> Batching:
        """The batching that holds each sequence whole in one window, for a `block` that needs that."""
        self._check_uncut(dataset, block)
        longest = max(map(len, dataset.train))
        if self.name != "lockstep" or self.window < longest:
            raise UserError(
                f"{block} needs each sequence whole in one window. "
                f"Use batching=auto, or batching=lockstep batching.window={longest}."
            )
        return self

    def _check_uncut(self, dataset: Dataset, block: str) -> None:
        cause = f"{block} needs each sequence whole in one window"
        if dataset.stream:
            raise UserError(
                f"{cause}, and a generator's steps come one by one. Use block=plain, or save them to a file."
            )
        if self.new_steps != self.window or self.jitter:
            key = f"jitter={self.jitter}" if self.jitter else f"stride={self.stride}"
            raise UserError(f"{cause}, and batching.{key} would cut it. Leave that out, or use block=plain.")

    @abstractmethod
    def layout(self, lengths: np.ndarray, rng: np.random.Generator) -> Layout:
        """Plan an epoch of stored sequences that have these `lengths`. Under `shuffle`, `rng` draws their order."""

    def live_windows(self, sequences: Iterable[Any], horizon: int = 0) -> Iterator[Window]:
        """Cut a generator's sequences, whose lengths are not known, into windows of `new_steps`."""
        return lockstep(sequences, self.size, self.new_steps, horizon=horizon)

    def _order(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(count) if self.shuffle else np.arange(count)


class Lockstep(Batching):
    """Sequences start in groups, and each group waits for its longest."""

    name = "lockstep"

    def layout(self, lengths: np.ndarray, rng: np.random.Generator) -> Layout:
        """Give each group the whole windows that its longest sequence needs."""
        order = self._order(len(lengths), rng)
        order = order[lengths[order] > 0]
        group, lane = np.divmod(np.arange(len(order)), self.size)
        longest = np.maximum.reduceat(lengths[order], np.flatnonzero(lane == 0))
        rows = -(-longest // self.new_steps) * self.new_steps
        starts = np.cumsum(rows) - rows
        return Layout(
            size=self.size,
            sequence=order,
            offset=np.zeros_like(order),
            length=lengths[order],
            lane=lane,
            row=starts[group],
            groups=list(map(range, starts.tolist(), (starts + longest).tolist())),
        )


class Packed(Batching):
    """A lane takes the next sequence as soon as its own ends."""

    name = "packed"
    in_groups = False

    def layout(self, lengths: np.ndarray, rng: np.random.Generator) -> Layout:
        """Give each sequence to the earliest free lane, and to the lowest on a tie."""
        order = self._order(len(lengths), rng)
        order = order[lengths[order] > 0]
        free = list(range(self.size))  # a heap of each lane's first free cell, counted row by row
        cells = [heapq.heapreplace(free, free[0] + length * self.size) for length in lengths[order].tolist()]
        row, lane = np.divmod(np.array(cells, int), self.size)
        return Layout(
            size=self.size,
            sequence=order,
            offset=np.zeros_like(order),
            length=lengths[order],
            lane=lane,
            row=row,
            groups=[range(max(free) // self.size)],
        )

    def live_windows(self, sequences: Iterable[Any], horizon: int = 0) -> Iterator[Window]:
        """Cut them with `packed`."""
        return packed(sequences, self.size, self.new_steps, horizon=horizon)


class Contiguous(Batching):
    """One long sequence, cut into a run for each lane."""

    name = "contiguous"
    cuts_sequences = True

    def resolve(self, dataset: Dataset) -> Batching:
        """Refuse data that is not one sequence in memory."""
        if dataset.stream or len(dataset.train) > 1:
            has = "is a generator" if dataset.stream else f"has {len(dataset.train):,} sequences"
            raise UserError(
                f"batching=contiguous cuts one long sequence, but the training data {has}. "
                "Use batching=packed or batching=lockstep."
            )
        return self

    def layout(self, lengths: np.ndarray, rng: np.random.Generator) -> Layout:
        """Put the sequences end to end, and cut them wherever a lane's run ends."""
        sequence, offset, length = self._parts(lengths, rng)
        ends = np.cumsum(length)
        runs = run_edges(int(ends[-1]), self.size)
        edges = np.union1d(ends, runs)
        starts = edges[:-1]
        part = np.searchsorted(ends, starts, "right")
        lane = np.searchsorted(runs, starts, "right") - 1
        return Layout(
            size=self.size,
            sequence=sequence[part],
            offset=offset[part] + starts - (ends - length)[part],
            length=np.diff(edges),
            lane=lane,
            row=starts - runs[lane],
            groups=[range(runs[1])],
        )

    def _parts(self, lengths: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sequence, the offset and the length of each part that is put end to end."""
        order = self._order(len(lengths), rng)
        return order, np.zeros_like(order), lengths[order]


class Even(Contiguous):
    """All sequences end to end, cut into a run for each lane. No lane idles, however few or unequal they are."""

    name = "even"

    def resolve(self, dataset: Dataset) -> Batching:
        """A generator cannot be cut, and goes in lockstep."""
        return self.as_kind(Lockstep) if dataset.stream else self

    def for_lengths(self, lengths: np.ndarray, last_only: bool, notes: list[str]) -> Batching:
        """Take no more lanes than the data fills for a window."""
        return replace(self, size=min(self.size, max(math.ceil(lengths.sum() / self.window), 1)))

    def _parts(self, lengths: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Begin anywhere in the first one. With the same cuts in each epoch, a cell would learn to count from them."""
        sequence, offset, length = super()._parts(lengths, rng)
        cut = rng.integers(length[0] or 1) if self.shuffle else 0
        offset[0] += cut
        length[0] -= cut
        return np.append(sequence, sequence[0]), np.append(offset, 0), np.append(length, cut)
