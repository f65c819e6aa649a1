"""When a run validates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple


class ValidationSchedule(NamedTuple):
    """Validation comes at the `planned` steps, and then every `interval` steps. With no interval, after each epoch."""

    planned: Sequence[int] = ()
    interval: int | None = None

    @classmethod
    def of(cls, planned: Sequence[int], validate_steps: int | None) -> ValidationSchedule:
        """A run that is extended past its `planned` steps goes on at the last distance between them."""
        if not planned:
            return cls(interval=validate_steps)
        before_last = planned[-2] if len(planned) > 1 else 0
        return cls(planned, planned[-1] - before_last)

    def is_due(self, step: int, ends_epoch: bool) -> bool:
        """Whether to validate after `step`."""
        if self.interval is None:
            return ends_epoch
        beyond = step - max(self.planned, default=0)
        return step in self.planned or (beyond > 0 and beyond % self.interval == 0)


def spread_validations(last_step: int, count: int, least_distance: int) -> list[int]:
    """Up to `count` steps that end at `last_step`, closer at first, where small data is already overfitted."""
    steps = [last_step]
    for number in range(count - 1, 0, -1):
        step = math.ceil(last_step * (number / count) ** 2)
        if min(step, steps[0] - step) >= max(least_distance, 1):
            steps.insert(0, step)
    return steps
