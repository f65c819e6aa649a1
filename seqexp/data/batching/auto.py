"""`batching=auto`: a layout with little padding for any mix of lengths, and the layouts that only it chooses."""

from __future__ import annotations

import heapq
import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from seqexp.base.bounds import Count, Fraction
from seqexp.data.batching.layout import Layout, power_of_two
from seqexp.data.batching.options import Batching, Contiguous, Even, Lockstep, Packed
from seqexp.data.dataset import Dataset

_NEGLIGIBLE_WINDOWS = 8
"""So much padding in an epoch is no reason for another layout."""
_ENOUGH_WINDOWS = 256
"""More lanes mean fewer updates. A few long sequences get more lanes than one each only while an epoch keeps these."""
_LONGEST_WHOLE = 1_024
"""For a target at the last step, sequences of up to so many steps are kept in one window."""


@dataclass(frozen=True, kw_only=True)
class Auto(Packed):
    """`contiguous` for one sequence, `lockstep` for a generator, and `packed` for several unless that wastes steps.

    Args:
        window: The truncated BPTT length. null means 32, or whole sequences of up to 1,024 steps if only the last step
            has a target.
        max_padding: Use another layout if padding exceeds this fraction. null always uses `packed`. See
            docs/carry.md#unequal-lengths.
    """

    if TYPE_CHECKING:  # a number, once it is built
        window: int = Batching.window
    else:
        window: Count | None = None
    max_padding: Fraction | None = 0.1
    window_given: bool = field(init=False)

    name = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "window_given", self.window is not None)
        object.__setattr__(self, "window", self.window or Batching.window)

    def resolve(self, dataset: Dataset) -> Batching:
        """Choose by the kind of data, and keep the settings. Several sequences are left to `for_lengths`."""
        if dataset.stream:
            return self.as_kind(Lockstep)
        return self.as_kind(Contiguous) if len(dataset.train) == 1 else self

    def uncut(self, dataset: Dataset, block: str) -> Batching:
        """Lockstep in windows of the longest sequence's length, or in shorter ones where most are far shorter."""
        lengths = np.array([len(sequence) for sequence in dataset.train])
        longest, size = int(lengths.max()), min(self.size, len(lengths))
        self._check_uncut(dataset, block)
        cause = f"{block} needs each sequence whole in one window"
        padding = (longest - lengths).sum()
        negligible = max(lengths.sum(), _NEGLIGIBLE_WINDOWS * self.size * self.window)
        if self.max_padding is None or padding <= negligible:
            dataset.notes.append(f"{cause}: using batching=lockstep batching.window={longest} batching.size={size}.")
            return Lockstep(size=size, window=longest, shuffle=self.shuffle)
        dataset.notes.append(f"{cause}: those of similar lengths share one, in {size} lanes of up to {longest} steps.")
        return Bucketed(size=size, window=longest, shuffle=self.shuffle)

    def for_last_steps(self, dataset: Dataset) -> Batching:
        """Whole sequences where the default window would keep the gradient from their early steps."""
        if self.window_given or self.stride or self.jitter or dataset.stream or len(dataset.train) == 1:
            return self
        if not self.window < max(map(len, dataset.train)) <= _LONGEST_WHOLE:
            return self
        return self.uncut(dataset, "A target at the last step")

    def for_lengths(self, lengths: np.ndarray, last_only: bool, notes: list[str]) -> Batching:
        """The first of these with little padding: `packed`; whole sequences in balanced lanes; and lanes cut evenly."""
        packed = self.as_kind(Packed)
        steps, count = int(lengths.sum()), int(np.count_nonzero(lengths))
        if self.max_padding is None or not steps:
            return packed
        most_cells = steps / (1 - self.max_padding)
        cells = _cells(packed, lengths)
        if cells <= max(most_cells, steps + _NEGLIGIBLE_WINDOWS * self.size * self.window):
            return packed

        def chosen(kind: type[Batching], lanes: int, how: str) -> Batching:
            notes.append(f"batching=packed would be {1 - steps / cells:.0%} padding. Using {lanes} lanes, {how}.")
            return replace(self.as_kind(kind), size=lanes)

        most_lanes = min(self.size, count if last_only else max(count, steps // (_ENOUGH_WINDOWS * self.window)))
        for lanes in range(min(most_lanes, int(most_cells / lengths.max())), math.ceil(most_lanes / 2) - 1, -1):
            if _cells(Balanced(size=lanes), lengths) <= most_cells:
                return chosen(Balanced, lanes, "among which whole sequences are shared out evenly")
        if last_only:  # with one sequence in each lane, all targets would fall into one update
            lanes = min(self.size, math.ceil(count / 2))
            return chosen(Tails, lanes, "and running the early steps of the longest sequences apart")
        return chosen(Even, most_lanes, "with batching=even")


class Balanced(Packed):
    """Whole sequences, shared out so that the lanes end together. Each lane takes its own in a new order each epoch."""

    def layout(self, lengths: np.ndarray, rng: np.random.Generator) -> Layout:
        """Give the longest sequence that is left to the emptiest lane."""
        order = self._order(len(lengths), rng)
        order = order[lengths[order] > 0]
        length = lengths[order]
        longest_first = np.argsort(-length, kind="stable")
        free = list(range(self.size))  # a heap of each lane's first free cell, counted row by row
        cells = [heapq.heapreplace(free, free[0] + steps * self.size) for steps in length[longest_first].tolist()]
        lane, row = np.empty_like(order), np.empty_like(order)
        lane[longest_first] = np.array(cells, int) % self.size
        for number in range(self.size):
            own = lane == number
            row[own] = np.cumsum(length[own]) - length[own]
        return Layout(
            size=self.size,
            sequence=order,
            offset=np.zeros_like(order),
            length=length,
            lane=lane,
            row=row,
            groups=[range(max(free) // self.size)],
        )


class Tails(Balanced):
    """For targets at the sequences' ends. A sequence that would outlast the other lanes lies there with its tail alone.

    No gradient reaches its earlier steps. They are run before the epoch, in one lane, for the state that they leave.
    """

    def layout(self, lengths: np.ndarray, rng: np.random.Generator) -> Layout:
        """A tail is as long as the epoch, and so has a lane to itself."""
        longest = np.sort(lengths)[::-1][: self.size]
        # With none of the longest apart, then one, and so on: the rows that the others fill in the remaining lanes.
        others = lengths.sum() - (np.cumsum(longest) - longest)
        rows = max((others / (self.size - np.arange(len(longest)))).min(), self.window)
        tails = np.minimum(lengths, math.ceil(rows / self.new_steps) * self.new_steps)
        layout = super().layout(tails, rng)
        return replace(layout, offset=(lengths - tails)[layout.sequence], continues=True)


class Bucketed(Lockstep):
    """Sequences of similar lengths start together, in one window that is only as long as they need."""

    trims_windows = True

    def layout(self, lengths: np.ndarray, rng: np.random.Generator) -> Layout:
        """A window's length is a power of two, or `window`."""
        order = self._order(len(lengths), rng)
        order = order[lengths[order] > 0]
        needed = np.minimum([power_of_two(length) for length in lengths[order].tolist()], self.window)
        by_length = np.argsort(-needed, kind="stable")
        order, rows = order[by_length], needed[by_length][:: self.size]
        group, lane = np.divmod(np.arange(len(order)), self.size)
        turns = self._order(len(rows), rng)
        starts = np.empty_like(rows)
        starts[turns] = np.cumsum(rows[turns]) - rows[turns]
        return Layout(
            size=self.size,
            sequence=order,
            offset=np.zeros_like(order),
            length=lengths[order],
            lane=lane,
            row=starts[group],
            groups=list(map(range, starts[turns].tolist(), (starts + rows)[turns].tolist())),
        )


def _cells(batching: Batching, lengths: np.ndarray) -> int:
    """The steps of all lanes in an epoch, padding included. The run's seed has no say in the choice."""
    return batching.layout(lengths, np.random.default_rng(0)).rows * batching.size
