"""Group the runs that differ only by seed, rank the groups, and tell a lead from noise."""

from __future__ import annotations

import ast
import re
import shlex
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from warnings import catch_warnings

from seqexp.config.components import unknown_key
from seqexp.config.identity import RESUMABLE, comparable
from seqexp.config.run_config import GROUPS
from seqexp.errors import UserError
from seqexp.sweeps.directions import direction
from seqexp.sweeps.space import bare
from seqexp.sweeps.trial import stored_values
from seqexp.tracking.records import Record

FEWEST_SEEDS = 3
SIZE_RATIO = 1.5

Parameters = dict[str, str]


@dataclass(frozen=True)
class Lead:
    """Of a group over the next, with its 95% Welch interval. Positive is better, whatever the metric's direction."""

    difference: float
    low: float
    high: float

    @property
    def is_real(self) -> bool:
        """Whether the whole interval lies above zero."""
        return self.low > 0


@dataclass(eq=False)
class Group:
    """The runs that differ only by seed."""

    settings: dict[str, Any]
    records: list[Record]
    scored: list[Record]
    """The complete runs that have the metric, the best first."""
    metric: str
    lead: Lead | None = None

    def values(self, metric: str | None = None) -> list[float]:
        """Each scored run's value of `metric`, by default the one that ranks."""
        return [value for record in self.scored if (value := record.score(metric or self.metric)) is not None]

    def mean(self, metric: str | None = None) -> float | None:
        """The mean of `values`, if there are any."""
        return statistics.mean(values) if (values := self.values(metric)) else None

    def std(self, metric: str | None = None) -> float | None:
        """The standard deviation of `values`, if there are two or more."""
        return statistics.stdev(values) if len(values := self.values(metric)) > 1 else None

    def by_seed(self) -> list[float]:
        """A run is a function of its seed, so the same seed twice is no more evidence."""
        return list(dict(zip((r.parameters.get("seed") for r in self.scored), self.values(), strict=True)).values())

    def ids(self, *statuses: str) -> list[str]:
        """The ids of the runs with one of these statuses, or PRUNED."""
        return [record.id for record in self.records if ("PRUNED" if record.pruned else record.status) in statuses]


@dataclass(frozen=True)
class Comparison:
    """Groups of runs, ranked by one metric."""

    metric: str
    groups: list[Group]
    """The best first."""
    unranked: list[Group]
    """Those whose runs all failed, were pruned or have not finished."""
    best: Record
    """The best single run."""
    warnings: list[str]

    @property
    def test_metric(self) -> str:
        """The metric on the test split, or else the objective there."""
        scored = re.match("(train|valid|best|test)/", self.metric)
        own = f"test/{self.metric.partition('/')[2]}"
        return own if scored and self.best.score(own) is not None else self.best.objective.replace("valid/", "test/")

    def to_json(self) -> dict[str, Any]:
        """The comparison as `result.json` holds it."""
        groups, unranked = ([self._entry(group) for group in part] for part in (self.groups, self.unranked))
        return {
            "metric": self.metric,
            "groups": groups,
            "unranked": unranked,
            "best": self.best.id,
            "warnings": self.warnings,
        }

    def _entry(self, group: Group) -> dict[str, Any]:
        return {
            "settings": group.settings,
            "mean": group.mean(),
            "std": group.std(),
            "runs": [record.id for record in group.scored],
            "test": {
                "metric": self.test_metric,
                "mean": group.mean(self.test_metric),
                "std": group.std(self.test_metric),
            },
            "parameters": group.mean("model/parameters"),
            "training_seconds": group.mean("speed/training_seconds"),
            "failed": group.ids("FAILED"),
            "pruned": group.ids("PRUNED"),
            "unfinished": group.ids("RUNNING", "KILLED"),
            "lead": group.lead and vars(group.lead) | {"more_than_noise": group.lead.is_real},
        }


def compare(records: Sequence[Record], metric: str | None = None) -> Comparison:
    """Group and rank the runs by `metric`, by default their objective."""
    complete = [record for record in records if record.complete]
    if not complete:
        raise UserError(f"None of the {len(records)} runs has finished unpruned, so there is nothing to rank.")
    metric = metric or _objective(complete)
    sign = direction(metric, complete)

    def rank(runs: Sequence[Record]) -> tuple[float, ...]:
        """By the metric, and on a tie by the validation loss."""
        return tuple(
            scale * statistics.mean(run.score(name) or 0.0 for run in runs)
            for scale, name in ((sign, metric), (1, "valid/loss"))
        )

    scored = sorted((record for record in complete if record.score(metric) is not None), key=lambda run: rank([run]))
    if not scored:
        known = {key for record in complete for key in record.run.record.data.metrics}
        raise UserError(str(unknown_key(metric, known)).replace("There is no key", "No finished run has the metric", 1))
    parameters = {record.id: _parameters(record) for record in records}
    shown = _varying(list(parameters.values()), _typed_keys(records))
    members: dict[frozenset[tuple[str, str]], list[Record]] = {}
    for record in records:
        members.setdefault(frozenset(parameters[record.id].items()), []).append(record)
    groups = []
    for runs in members.values():
        own, ids = parameters[runs[0].id], {run.id for run in runs}
        settings = {key: _value(key, own[key]) for key in shown if key in own}
        groups.append(Group(settings, runs, [run for run in scored if run.id in ids], metric))
    ranked = sorted((group for group in groups if group.scored), key=lambda group: rank(group.scored))
    for ahead, behind in pairwise(ranked):
        ahead.lead = welch([-sign * value for value in ahead.by_seed()], [-sign * value for value in behind.by_seed()])
    warnings = list(_warnings(metric, complete, scored, ranked))
    return Comparison(metric, ranked, [group for group in groups if not group.scored], scored[0], warnings)


def welch(first: Sequence[float], second: Sequence[float]) -> Lead | None:
    """The difference of the means, with no assumption that the two spread alike."""
    if min(len(first), len(second)) < FEWEST_SEEDS:
        return None
    from scipy.stats import ttest_ind

    difference = statistics.mean(first) - statistics.mean(second)
    if len(set(first)) == len(set(second)) == 1:
        return Lead(difference, difference, difference)
    with catch_warnings(action="ignore", category=RuntimeWarning):  # about a group whose seeds all agree
        return Lead(difference, *map(float, ttest_ind(first, second, equal_var=False).confidence_interval(0.95)))


def _objective(complete: Sequence[Record]) -> str:
    objectives = sorted({record.objective for record in complete})
    if len(objectives) > 1:
        raise UserError(f"The runs have different objectives: {', '.join(objectives)}. Compare them with metric=NAME.")
    validated = any(record.score(objectives[0]) is not None for record in complete)
    return objectives[0] if validated else objectives[0].replace("valid/", "train/")


def _parameters(record: Record) -> Parameters:
    """Those that make a group. MLflow cannot change one, so the limits of an extended run are in its config alone."""
    parameters = dict(record.parameters)
    if record.tags.get("extended"):
        parameters |= {key: value for key, value in stored_values(record).items() if key in RESUMABLE}
    return {key: value for key, value in comparable(parameters).items() if key != "seed"}


def _typed_keys(records: Sequence[Record]) -> list[str]:
    keys = []
    for record in records:
        with suppress(ValueError):  # a command that was too long for its tag
            keys += [
                bare(word.partition("=")[0]) for word in shlex.split(record.tags.get("command", "")) if "=" in word
            ]
    return list(dict.fromkeys(keys))


def _varying(runs: Sequence[Parameters], typed: Sequence[str]) -> list[str]:
    """The keys that differ, less those that only follow from another: the LSTM's forget_bias from cell=lstm."""

    def column(key: str) -> list[str | None]:
        return [run.get(key) for run in runs]

    def follows(key: str, cause: str) -> bool:
        named = cause in ("exp", key.split(".")[0]) or (cause == "data" and key.split(".")[0] in GROUPS)
        named |= key == "code" and cause in GROUPS
        decided = len(set(zip(column(cause), column(key), strict=True))) == len(set(column(cause)))
        return (named and decided) or (key, cause) == ("data.fit_lanes", "batching.size")

    keys = dict.fromkeys([*typed, "exp", *GROUPS, *sorted({key for run in runs for key in run})])
    shown: list[str] = []
    for key in keys:
        if len(set(column(key))) > 1:
            asked = key in typed and len(set(column(key)) - {None}) > 1
            if asked or not any(follows(key, cause) for cause in shown):
                shown.append(key)
    return shown


def _value(key: str, text: str) -> Any:
    """A parameter is the `str` of its value."""
    if key not in (*GROUPS, "exp", "init_from", "code"):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            if str(value := ast.literal_eval(text)) == text and isinstance(value, int | float | list | None):
                return value
    return text


def _warnings(
    metric: str, complete: Sequence[Record], scored: Sequence[Record], ranked: Sequence[Group]
) -> Iterator[str]:
    if metric.startswith("test/"):
        yield "The ranking is by test data. The score of whatever you choose by it is no longer a fair test."
    if metric.startswith("train/"):
        yield "The ranking is by training data, which favours overfitting. Rank on validation data where there is any."
    if len(scored) < len(complete):
        yield f"{len(complete) - len(scored)} finished runs have no {metric}, and are not ranked."
    for split, name in (("valid", "validation"), ("test", "test")):
        if len({(run.tags.get(f"data.checksum.{split}"), run.score(f"{split}/targets")) for run in scored}) > 1:
            yield f"The runs were scored on different data: their {name} splits or targets differ."
    sizes = [size for group in ranked if (size := group.mean("model/parameters"))]
    if sizes and max(sizes) > SIZE_RATIO * min(sizes):
        yield (
            f"The models differ much in size, from {min(sizes):,.0f} to {max(sizes):,.0f} parameters. A lead may come "
            "from size alone."
        )
    if any(len(group.by_seed()) < len(group.scored) for group in ranked):
        yield "Some runs have the same settings and the same seed. In the intervals, each seed counts once."
    if any(group.ids("FAILED") for group in ranked):
        yield "Some settings failed on some seeds. Their means leave those out, and so flatter them."
