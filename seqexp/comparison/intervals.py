"""Confidence intervals for the difference between two groups of seeds."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from warnings import catch_warnings

MIN_SEEDS = 3


@dataclass(frozen=True)
class Difference:
    """A difference of two means, with its confidence interval. With too few seeds, `low` and `high` are None."""

    difference: float
    low: float | None = None
    high: float | None = None

    @property
    def significant(self) -> bool:
        """Whether the whole interval lies on one side of zero."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)

    def to_json(self) -> dict[str, float | bool | None]:
        """As `result.json` holds it."""
        return vars(self) | {"more_than_noise": self.significant}


def welch(first: Sequence[float], second: Sequence[float], comparisons: int = 1) -> Difference:
    """The first mean less the second, with Welch's interval, which does not assume equal variances.

    The intervals of so many `comparisons` all hold together with a probability of at least 95% (Bonferroni).
    """
    difference = statistics.mean(first) - statistics.mean(second)
    if min(len(first), len(second)) < MIN_SEEDS:
        return Difference(difference)
    if len(set(first)) == len(set(second)) == 1:
        return Difference(difference, difference, difference)
    from scipy.stats import ttest_ind

    with catch_warnings(action="ignore", category=RuntimeWarning):  # about a group whose seeds all agree
        interval = ttest_ind(first, second, equal_var=False).confidence_interval(1 - 0.05 / comparisons)
    return Difference(difference, *map(float, interval))
