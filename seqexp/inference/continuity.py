"""Keep a stream to one series, and to the grid of times that the run was trained on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.base.plain_text import quoted
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.sources.table import Table
from seqexp.data.time.calendar import LEVELS, calendar_values
from seqexp.data.time.clock import Clock
from seqexp.data.time.intervals import Interval, ticks
from seqexp.errors import UserError

_JITTER = 0.3
"""A row is on a step if it is off by less than this fraction of the interval."""
_LONGEST_GAP = 100_000


@dataclass(frozen=True)
class LastStep:
    """The series that a stream follows, and the time of its last step, as far as its chunks have told."""

    id: str = ""
    time: Any = None

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> LastStep:
        """Read what `to_arrays` gave."""
        time = np.asarray(state["time"])[()] if "time" in state else None
        return cls(str(state["id"]) if "id" in state else "", time)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """As a part of a stream's state."""
        known = {"id": self.id or None, "time": self.time}
        return {name: np.array(value) for name, value in known.items() if value is not None}

    def after(self, chunk: Sequence) -> LastStep:
        """The last step, once `chunk` is fed."""
        return LastStep(chunk.id or self.id, None if chunk.times is None else chunk.times[-1])

    def missed_times(self, chunk: Sequence, table: Table | None) -> np.ndarray:
        """The times of the grid between this step and `chunk`. A chunk that cannot follow this step is refused."""
        if self.id and chunk.id and chunk.id != self.id:
            raise UserError(
                f"This stream follows {quoted(self.id)}, and these rows are of {quoted(chunk.id)}. "
                "Keep a model.stream() for each id."
            )
        if self.time is None or chunk.times is None or table is None:
            return np.zeros(0)
        clock, ends = chunk.clock or Clock(), np.array([self.time, chunk.times[0]])
        span = np.diff(ticks(ends)).item()

        def refusal(problem: str) -> UserError:
            last, first = clock.shown(ends)
            return UserError(f"The stream's last step was at {last}, and these rows begin at {first}, {problem}")

        if span < 0:
            raise refusal("which is earlier. Feed each row once, in the order of time.")
        if table.max_gap is not None and span > Interval.parse(table.max_gap, ends).length * (1 + 1e-9):
            raise refusal(f"after more than data.max_gap={table.max_gap}. Start a new model.stream().")
        if not table.has_grid or not clock.interval:
            return np.zeros(0)
        interval = clock.interval
        if span > _LONGEST_GAP * interval.length:
            raise refusal(f"over {_LONGEST_GAP:,} steps later. Correct the time, or start a new model.stream().")
        later = clock.after(ends[:1], np.arange(1, int(span / interval.length) + 3))
        distances = np.abs(ticks(later) - ticks(ends)[1])
        if distances.min() > _JITTER * interval.length:
            raise refusal(f"which is no later step of data.interval={interval}. Feed all rows of a step in one chunk.")
        return later[: distances.argmin()]


def with_missed_steps(chunk: Sequence, times: np.ndarray, encoding: Encoding, table: Table | None) -> Sequence:
    """`chunk` behind steps at these `times` that have no row: as in a table, they are missing, or sum to 0."""
    if not len(times):
        return chunk
    assert table and chunk.clock and chunk.times is not None
    values = np.full((len(times), len(encoding.features)), np.nan)
    for name, column in zip(encoding.features, values.T, strict=True):
        if name in LEVELS:
            column[:] = calendar_values(chunk.clock.local(times), [name])[:, 0]
        elif table.aggregate == "sum" and name not in encoding.categories:
            column[:] = 0
    return replace(chunk, values=np.vstack([values, chunk.values]), labels=None, times=np.r_[times, chunk.times])
