"""What makes a comparison unfair, in words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from seqexp.comparison.groups import Group
from seqexp.config.settings import format_settings
from seqexp.runs.checksums import TEXT_TAG

SIZE_RATIO = 1.5
BUDGET_RATIO = 1.1


def warnings(metric: str, groups: Sequence[Group], tuned: Sequence[str]) -> Iterator[str]:
    """One sentence or two for each way in which the groups were not treated equally."""
    ranked = [group for group in groups if group.scored]
    scored = [run for group in ranked for run in group.scored]
    if metric.startswith("test/"):
        yield "The ranking is by test data. The score of whatever you choose by it is no longer a fair test."
    if metric.startswith("train/"):
        yield "The ranking is by training data, which favours overfitting. Rank on validation data where there is any."
    if unscored := sum(run.complete for group in groups for run in group.records) - len(scored):
        yield f"{unscored} finished runs have no {metric}, and are not ranked."
    for split, name in (("valid", "validation"), ("test", "test")):
        if data_differs(metric, ranked, split):
            yield f"The runs were scored on different data: their {name} splits or targets differ."
    if sizes := _range_if_wide(ranked, "model/parameters", SIZE_RATIO):
        yield f"The models differ much in size, {sizes} parameters. A lead may come from size alone."
    if budgets := _range_if_wide(ranked, "train/total_targets", BUDGET_RATIO):
        yield (
            f"The budgets differ: the runs saw {budgets} targets. A lead may come from that alone. "
            "trainer.max_targets gives all the same."
        )
    precisions = sorted({run.tags["precision"] for run in scored if "precision" in run.tags})
    if len(precisions) > 1:
        yield f"The precisions differ: {' and '.join(precisions)}. trainer.precision=float32 gives all the same."
    if any(len(group.by_seed()) < len(group.scored) for group in ranked):
        yield "Some runs have the same settings and the same seed. In the intervals, each seed counts once."
    if any(group.ids("FAILED") for group in ranked):
        yield "Some settings failed on some seeds. Their means leave those out, and so are too optimistic."
    tries = {len(group.tried) for group in ranked}
    if len(tries) > 1:
        yield f"The budgets for tuning differ: from {min(tries)} to {max(tries)} settings were tried for each group."
    for key in tuned:
        for side, end in (("below", min), ("above", max)):
            if edges := [format_settings(group.settings) for group in ranked if _at_an_end(group, key, end)]:
                yield f"A better {key} may lie {side} those tried: the best is at an end for {'; '.join(edges)}."


def data_differs(metric: str, groups: Sequence[Group], split: str) -> bool:
    """Whether the groups' runs were scored on different data in this split."""
    scored = [run for group in groups for run in group.scored]
    if metric.endswith("/bits_per_byte") and all(TEXT_TAG + split in run.tags for run in scored):
        return len({run.tags[TEXT_TAG + split] for run in scored}) > 1
    return len({(run.checksums.get(split), run.score(f"{split}/targets")) for run in scored}) > 1


def _range_if_wide(groups: Sequence[Group], metric: str, ratio: float) -> str | None:
    means = [mean for group in groups if (mean := group.mean(metric))]
    return f"from {min(means):,.0f} to {max(means):,.0f}" if means and max(means) > ratio * min(means) else None


def _at_an_end(group: Group, key: str, end: Callable[[list[float]], float]) -> bool:
    """A value that failed counts as tried. There is nothing below 0."""
    values = [other.settings[key] for other in group.tried if type(other.settings.get(key)) in (int, float)]
    return bool(values and group.settings.get(key)) and group.settings[key] == end(values)
