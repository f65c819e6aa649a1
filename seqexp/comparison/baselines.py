"""The simple baselines that each run logs on its test set, such as a naive forecast, beside a group's own score."""

from __future__ import annotations

import json
from typing import NamedTuple

from seqexp.comparison.directions import direction
from seqexp.comparison.groups import Group
from seqexp.runs import migrate
from seqexp.tracking.records import BASELINES_TAG


class SimpleBaseline(NamedTuple):
    """A baseline's test score, and that of the group that logged it. Both are means over the group's runs."""

    name: str
    metric: str
    """As in test/rmse."""
    score: float
    model_score: float
    beaten: bool


def baselines_of(group: Group) -> list[SimpleBaseline]:
    """The group's baselines, with the strongest first among those of each metric."""
    record = group.scored[0]
    metrics = json.loads(migrate.tags(record.tags, record.format).get(BASELINES_TAG, "{}"))
    found = []
    for name, metric in metrics.items():
        score, model_score = group.mean(f"test/baseline/{name}"), group.mean(f"test/{metric}")
        if score is None or model_score is None:
            continue
        sign = direction(f"test/{metric}", [record])
        beaten = sign * model_score < sign * score
        baseline = SimpleBaseline(name.removesuffix(f"_{metric}"), f"test/{metric}", score, model_score, beaten)
        found.append((sign * score, baseline))
    return [baseline for _, baseline in sorted(found)]


def strongest(group: Group, test_metric: str) -> list[SimpleBaseline]:
    """The strongest baseline in `test_metric`. If none is scored in it, the strongest in each other metric."""
    by_metric: dict[str, SimpleBaseline] = {}
    for baseline in baselines_of(group):
        by_metric.setdefault(baseline.metric, baseline)
    if test_metric in by_metric:
        return [by_metric[test_metric]]
    return [by_metric[metric] for metric in sorted(by_metric)]


def outcome(baseline: SimpleBaseline) -> str:
    """Whether the top-ranked group beats its baseline, as a sentence."""
    if baseline.beaten:
        verb = "beats"
    else:
        verb = "does no better than" if baseline.model_score == baseline.score else "loses to"
    return (
        f"The top-ranked setting {verb} the {baseline.name} baseline: "
        f"its {baseline.metric} is {baseline.model_score:.4g}, and the baseline's is {baseline.score:.4g}."
    )
