"""Where an epoch's steps lie. It is planned from the sequences' lengths alone, so any window can be gathered."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqexp.data.batching.lanes import Places, assemble
from seqexp.data.batching.readers import Steps
from seqexp.data.window import Window


@dataclass(frozen=True, kw_only=True)
class Layout:
    """An epoch as a grid, with a row for each time step and a column for each lane. A window is a range of rows.

    N segments lie in it, each a run of one sequence's steps in one lane. Every other cell is padding.

    Attributes:
        size: The number of lanes.
        sequence: [N]: each segment's sequence, as an index into the split.
        offset: [N]: the step of that sequence at which the segment begins.
        length: [N]: its steps, at least one.
        lane: [N]: its lane.
        row: [N]: the row of its first step.
        groups: The ranges of rows that hold steps. Each begins with a new window.
        continues: A segment with an offset is no start. It goes on from the state that the steps before it leave.
    """

    size: int
    sequence: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    lane: np.ndarray
    row: np.ndarray
    groups: list[range]
    continues: bool = False

    @property
    def rows(self) -> int:
        """The time steps that the epoch takes."""
        return self.groups[-1].stop if self.groups else 0

    def gather(self, sequences: list[Steps], start: int, stop: int, horizon: int = 0) -> Window:
        """The window of rows `start` to `stop`. It reads no other step of `sequences`, but for the `horizon`."""
        found = self._segments_in(start, stop)
        row, length = self.row[found], self.length[found]
        skipped = np.maximum(start - row, 0)
        count = np.minimum(stop - row, length) - skipped
        offset = self.offset[found] + skipped
        chosen = [sequences[index] for index in self.sequence[found].tolist()]
        slices = list(zip(chosen, offset.tolist(), (offset + count).tolist(), strict=True))
        inputs = [steps.inputs[begin:end] for steps, begin, end in slices]
        truth = [steps.truth[begin : end + horizon] for steps, begin, end in slices if steps.truth is not None]
        places = Places(
            row=row + skipped - start,
            lane=self.lane[found],
            length=count,
            sequence=np.array([steps.number for steps in chosen]),
            position=np.array([steps.first for steps in chosen]) + offset,
            starts=(offset if self.continues else skipped) == 0,
            ends=skipped + count == length,
        )
        return assemble(inputs, truth, places, (stop - start, self.size), horizon)

    def _segments_in(self, start: int, stop: int) -> np.ndarray:
        order, first_cells, last_cells = self._lane_by_lane
        lanes = np.arange(self.size) * self.rows
        lows = np.searchsorted(last_cells, lanes + start)
        highs = np.searchsorted(first_cells, lanes + min(stop, self.rows))
        return np.concatenate([order[low:high] for low, high in zip(lows.tolist(), highs.tolist(), strict=True)])

    @cached_property
    def _lane_by_lane(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With the lanes end to end: the segments' order, and the first and the last cell of each in that order."""
        cells = self.lane * self.rows + self.row
        order = np.argsort(cells)
        return order, cells[order], (cells + self.length - 1)[order]


def power_of_two(count: int) -> int:
    """The least one that is not below `count`. Rounding up to it keeps the shapes, and so the compilations, few."""
    return 1 << max(count - 1, 0).bit_length()
