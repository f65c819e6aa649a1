"""Tell a difference between two groups of seeds from noise."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from warnings import catch_warnings

FEWEST_SEEDS = 3


@dataclass(frozen=True)
class Difference:
    """Of two means, with its interval. That is None with too few seeds."""

    difference: float
    low: float | None = None
    high: float | None = None

    @property
    def is_real(self) -> bool:
        """Whether the whole interval lies on one side of zero."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)

    def to_json(self) -> dict[str, float | bool | None]:
        """As `result.json` holds it."""
        return vars(self) | {"more_than_noise": self.is_real}


def welch(first: Sequence[float], second: Sequence[float], comparisons: int = 1) -> Difference:
    """The first mean less the second, with no assumption that the two spread alike.

    The intervals of so many `comparisons` all hold together with a chance of at least 95% (Bonferroni).
    """
    difference = statistics.mean(first) - statistics.mean(second)
    if min(len(first), len(second)) < FEWEST_SEEDS:
        return Difference(difference)
    if len(set(first)) == len(set(second)) == 1:
        return Difference(difference, difference, difference)
    from scipy.stats import ttest_ind

    with catch_warnings(action="ignore", category=RuntimeWarning):  # about a group whose seeds all agree
        interval = ttest_ind(first, second, equal_var=False).confidence_interval(1 - 0.05 / comparisons)
    return Difference(difference, *map(float, interval))
