"""Whether more or less of a logged metric is better. That is declared where the metric is made, and gathered here."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from seqexp.analysis import findings
from seqexp.errors import UserError
from seqexp.runs import migrate
from seqexp.tracking.records import DIRECTIONS_TAG, Record
from seqexp.training import loop

_BEST_AT_ZERO = ("bias", "mean_bias")


def direction(metric: str, runs: Iterable[Record]) -> int:
    """1 if less of `metric` is better in these runs, and -1 if more is."""
    higher = {*loop.HIGHER_IS_BETTER, *findings.HIGHER_IS_BETTER, "baseline/majority"}
    tags = [migrate.tags(run.tags, run.format) for run in runs]
    for own in tags:
        higher.update(json.loads(own.get(DIRECTIONS_TAG, "[]")))
    # What follows a head's metric is a column or a lead, whose name may be anything.
    if found := re.search(r"(?:^|/)(?:train|valid|best|test)/((?:baseline/)?[^/]+)", metric):
        metric = found[1]
    if metric in _BEST_AT_ZERO and any(own.get("task") in ("forecast", "next_step") for own in tags):
        raise UserError(
            f"A forecast's {metric} has a sign and is best at 0, so it ranks no runs. "
            "Name an error, as in metric=valid/wape."
        )
    return -1 if metric in higher else 1
