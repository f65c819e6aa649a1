"""Whether more or less of a logged metric is better. That is declared where the metric is made, and gathered here."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from seqexp.analysis import findings
from seqexp.nn.heads import Classes
from seqexp.tracking.records import DIRECTIONS_TAG, Record
from seqexp.training import loop


def direction(metric: str, runs: Iterable[Record]) -> int:
    """1 if less of `metric` is better in these runs, and -1 if more is."""
    higher = {*loop.HIGHER_IS_BETTER, *findings.HIGHER_IS_BETTER, "baseline/majority"}
    for run in runs:  # one of format 1 has no tag, and of its heads only one had such a metric
        higher.update(json.loads(run.tags[DIRECTIONS_TAG]) if DIRECTIONS_TAG in run.tags else Classes.higher_is_better)
    # What follows a head's metric is a column or a lead, whose name may be anything.
    if found := re.search(r"(?:^|/)(?:train|valid|best|test)/((?:baseline/)?[^/]+)", metric):
        metric = found[1]
    return -1 if metric in higher else 1
