"""Rank groups of runs, and compare each with the next and with a baseline."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, pairwise
from string import ascii_uppercase
from typing import Any

from seqexp.comparison import baselines, fairness
from seqexp.comparison.directions import direction
from seqexp.comparison.groups import Group, cost, group_runs
from seqexp.comparison.intervals import Difference, welch
from seqexp.comparison.selection import Baseline, best_tuned, tuned_keys, validation_runs
from seqexp.comparison.tokenizers import check_tuning, comparable_metric
from seqexp.config.components import unknown_key
from seqexp.errors import UserError
from seqexp.tracking.records import Record


@dataclass(frozen=True)
class Comparison:
    """Groups of runs, ranked by one metric."""

    metric: str
    sections: list[list[Group]]
    """The ranked groups of each data set, the best first."""
    unranked: list[Group]
    """Those whose runs all failed, were pruned or have not finished."""
    best: Record
    """The best single run."""
    warnings: list[str]
    bases: list[Group]
    """The groups that `baseline=` names, at most one in a section."""
    tuned: list[str]
    """The keys of which each group has its own best value."""

    @property
    def groups(self) -> list[Group]:
        """The ranked groups, section by section."""
        return [group for section in self.sections for group in section]

    @property
    def baseline(self) -> Group | None:
        """The first section's that has one."""
        return next(iter(self.bases), None)

    @property
    def parts(self) -> list[Comparison]:
        """Each section as a comparison of its own."""
        return [replace(self, sections=[s], bases=[g for g in self.bases if g in s]) for s in self.sections]

    @property
    def ranks(self) -> list[str]:
        """Of `groups`. Several sections are lettered: A1, A2, B1."""
        letters = cycle(ascii_uppercase if len(self.sections) > 1 else [""])
        lettered = zip(letters, self.sections, strict=False)
        return [f"{letter}{rank + 1}" for letter, section in lettered for rank in range(len(section))]

    @property
    def all_groups(self) -> list[Group]:
        """The table's rows: the ranked groups, and then the rest."""
        return self.groups + self.unranked

    @property
    def metric_name(self) -> str:
        """The metric without its split. For a metric of no split, such as clusters/ari, it is the objective."""
        split, _, name = self.metric.partition("/")
        return name if split in ("train", "valid", "best", "test") else self.best.objective.partition("/")[2]

    @property
    def test_metric(self) -> str:
        """The metric on the test split, or else the objective there."""
        name = self.metric_name
        if self.best.score(f"test/{name}") is None:
            name = self.best.objective.partition("/")[2]
        return f"test/{name}"

    @property
    def sign(self) -> int:
        """1 if less of the metric is better, and -1 if more is."""
        return direction(self.metric, [self.best])

    @property
    def simple_baselines(self) -> list[baselines.SimpleBaseline]:
        """The strongest of the baselines that the top-ranked group logged, such as a naive forecast."""
        return baselines.strongest(self.groups[0], self.test_metric)

    def to_json(self) -> dict[str, Any]:
        """The comparison as `result.json` holds it."""
        return {
            "metric": self.metric,
            "groups": [self._entry(group) for group in self.groups],
            "unranked": [self._entry(group) for group in self.unranked],
            "best": self.best.id,
            "warnings": self.warnings,
            "baseline": self.baseline and self.baseline.settings,
            "simple_baselines": [baseline._asdict() for baseline in self.simple_baselines],
            "tuned": self.tuned,
        }

    def _entry(self, group: Group) -> dict[str, Any]:
        scores = tuning_scores(group)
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
            "state_size": group.mean("model/state_size"),
            "training_seconds": group.mean("speed/training_seconds"),
            "failed": group.ids("FAILED"),
            "pruned": group.ids("PRUNED"),
            "unfinished": group.ids("RUNNING", "KILLED"),
            "lead": group.lead and group.lead.to_json(),
            "against_baseline": group.against_baseline and group.against_baseline.to_json(),
            "tried": [{"settings": other.settings, "score": scores.get(other)} for other in group.tried],
        }


def compare(
    records: Sequence[Record],
    metric: str | None = None,
    baseline: str | None = None,
    tune: Sequence[str] | None = None,
    plotted: Sequence[str] = (),
) -> Comparison:
    """Group the runs and rank the groups, by the keys of `compare`. Each value of a `plotted` key keeps its group."""
    complete = [record for record in records if record.complete]
    if not complete:
        raise UserError(f"None of the {len(records)} runs has finished unpruned, so there is nothing to rank.")
    metric = comparable_metric(metric or _objective(complete), complete, was_asked=bool(metric))
    if all(record.score(metric) is None for record in complete):
        known = {key for record in complete for key in record.run.record.data.metrics}
        raise UserError(str(unknown_key(metric, known)).replace("There is no key", "No finished run has the metric", 1))
    groups = group_runs(records, metric)
    named = Baseline(baseline) if baseline else None
    tuned = tuned_keys(groups, tune, named, plotted)
    if tuned:
        groups = best_tuned(groups, tuned)
        for group in groups:
            check_tuning([run for tried in group.tried for run in tried.scored])
    ranked = sorted((group for group in groups if group.scored), key=lambda group: cost(group.scored, metric))
    sign = direction(metric, complete)
    sections = _sections(ranked, metric, tuned)
    bases = []
    for section in sections:
        for ahead, behind in pairwise(section):
            lead = welch([-sign * value for value in ahead.by_seed()], [-sign * value for value in behind.by_seed()])
            ahead.lead = None if lead.low is None else lead
        if named and (named.among(section) or not named.among(ranked)):
            bases.append(base := named.one_of(section))
            for group in section:
                group.against_baseline = welch(group.by_seed(), base.by_seed(), max(len(section) - 1, 1))
            base.against_baseline = Difference(0.0, 0.0, 0.0)
    unranked = [group for group in groups if not group.scored]
    warnings = (warning for section in sections for warning in fairness.warnings(metric, section + unranked, tuned))
    return Comparison(
        metric=metric,
        sections=sections,
        unranked=unranked,
        best=min((group.scored[0] for group in sections[0]), key=lambda run: cost([run], metric)),
        warnings=list(dict.fromkeys(warnings)),
        bases=bases,
        tuned=tuned,
    )


def _sections(ranked: list[Group], metric: str, tuned: Sequence[str]) -> list[list[Group]]:
    """The groups by their data settings, if they were compared on several data sets. Numeric settings ascend."""
    keys = dict.fromkeys(key for group in ranked for key in group.settings if key.partition(".")[0] == "data")
    sections: dict[tuple[tuple[float, str], ...], list[Group]] = {}
    for group in ranked:
        values = [group.settings.get(key) for key in keys if key not in tuned]
        order = tuple((value, "") if isinstance(value, int | float) else (0, str(value)) for value in values)
        sections.setdefault(order, []).append(group)
    if len(sections) == len(ranked) or not fairness.data_differs(metric, ranked, "valid"):
        return [ranked]
    return [sections[order] for order in sorted(sections)]


def tuning_scores(group: Group) -> dict[Group, float]:
    """The validation scores by which the group was chosen among those tried."""
    judged = validation_runs(group.tried).items()
    return {other: statistics.mean(run.score(run.objective) or 0.0 for run in runs) for other, runs in judged}


def _objective(complete: Sequence[Record]) -> str:
    objectives = sorted({record.objective for record in complete})
    if len(objectives) > 1 and set(objectives) == {"valid/perplexity", "valid/bits_per_byte"}:
        return "valid/perplexity"  # every language model has it, and it yields where the tokenizers differ
    if len(objectives) > 1:
        raise UserError(f"The runs have different objectives: {', '.join(objectives)}. Compare them with metric=NAME.")
    validated = any(record.score(objectives[0]) is not None for record in complete)
    return objectives[0] if validated else objectives[0].replace("valid/", "train/")
