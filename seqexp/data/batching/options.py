"""The options of `batching`: which layout of lanes training takes, and how many windows that gives."""

from __future__ import annotations

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from seqexp.base.bounds import Count, Share
from seqexp.data.batching.lanes import lockstep, packed, runs
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset
from seqexp.data.window import Window
from seqexp.errors import UserError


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
