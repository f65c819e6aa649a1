"""The periods at a series' ends that its rows only partly cover, whose sums would be too low."""

from __future__ import annotations

import numpy as np

from seqexp.data.sources.table.steps.regularity import Pace
from seqexp.data.time.closed import Closed, find_closed


def partly_covered(
    local: np.ndarray, cells: np.ndarray, starts: np.ndarray, slots: np.ndarray, edges: np.ndarray, pace: Pace
) -> np.ndarray:
    """A mask of the first steps whose rows begin later than other steps' do, and the last whose rows end earlier.

    Args:
        local: The rows' local times.
        cells: Each row's step.
        starts: Each series' first step, and then the number of steps.
        slots: Each step's number on the grid that all series share.
        edges: [2, steps]: the local times at which each step begins and ends.
        pace: That of the rows.
    """
    partial = np.zeros(starts[-1], bool)
    closed = Closed()
    if pace.steady and pace.usual and local.dtype.kind == "M":  # a month that ends on a Sunday is whole on Friday
        closed = Closed(("sat", "sun")) if pace.usual.unit == "bd" else find_closed(local, pace.usual)
    times, (begins, ends) = closed.open_time(local), closed.open_time(edges)
    distances = np.diff(times)[np.diff(cells) == 0]
    if not distances.any() or not pace.usual:
        return partial
    margin = pace.usual.length / 2 if pace.steady else np.quantile(distances[distances > 0], 0.95)

    def unusual(silences: np.ndarray, outer: np.ndarray) -> np.ndarray:
        """Which of the `outer` steps are silent for longer than the others are."""
        others = np.delete(silences, outer)
        others = others[np.isfinite(others)]
        if not len(others):
            return np.zeros(len(outer), bool)
        return silences[outer] > (np.median(others) if pace.steady else others.max()) + margin

    shared = slots - slots.min()
    heads = times - begins[cells], starts[:-1], 0
    tails = ends[cells] - times, starts[1:] - 1, shared.max()
    for silent, outer, end in (heads, tails):
        silences = np.full(starts[-1], np.inf)
        np.minimum.at(silences, cells, silent.astype(float))
        partial[outer] |= unusual(silences, outer)
        if len(outer) > 1 and not pace.steady:  # series with few rows show only together where the table was cut
            of_all = np.full(shared.max() + 1, np.inf)
            np.minimum.at(of_all, shared, silences)
            partial |= (shared == end) & unusual(of_all, np.array([end]))
    return partial
