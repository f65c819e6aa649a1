"""A comparison in words and as a table, for the terminal and the report alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from seqexp.base.messages import log
from seqexp.base.plain_text import number, printable
from seqexp.comparison import baselines
from seqexp.comparison.comparison import Comparison
from seqexp.comparison.groups import Group
from seqexp.comparison.intervals import MIN_SEEDS, Difference
from seqexp.config.settings import format_settings, format_value
from seqexp.errors import RunError, UserError
from seqexp.formats.exporting import usual_format
from seqexp.runs.saved import Saved

_TERMINAL_ROWS = 30

Columns = dict[str, list[str]]
"""By heading, a cell for each group: the ranked ones, and then the rest."""


def setting_keys(comparison: Comparison) -> list[str]:
    """The keys in which the groups differ, in the table's order."""
    groups = sorted(comparison.all_groups, key=lambda group: -len(group.settings))
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    return sorted(keys, key=lambda key: key in comparison.tuned)


def name(comparison: Comparison, group: Group) -> str:
    """The group's settings, in the table's order."""
    return format_settings(dict(sorted(group.settings.items(), key=lambda setting: setting[0] in comparison.tuned)))


def for_paper(value: Any) -> str:
    """A setting's value. A list of names loses its brackets and quotes, as in lstm+attention."""
    names = isinstance(value, list) and value and all(isinstance(item, str) for item in value)
    return "+".join(value) if names else format_value(value)


def settings(comparison: Comparison, show: Callable[[Any], str] = format_value) -> Columns:
    """The columns that name the groups."""
    groups = comparison.all_groups
    return {key: [show(group.settings.get(key, "")) for group in groups] for key in setting_keys(comparison)}


def results(comparison: Comparison) -> Columns:
    """The other columns, without those that would be empty."""
    cells: dict[str, Callable[[Group], str]] = {
        comparison.metric: lambda group: _mean_and_std(group, comparison.metric, comparison.groups),
        "runs": lambda group: str(len(group.scored)),
        comparison.test_metric: lambda group: _mean_and_std(group, comparison.test_metric, comparison.groups),
        "hidden size": lambda group: str(group.width or ""),
        "parameters": lambda group: _mean(group, "model/parameters", "{:,.0f}"),
        "training time": lambda group: _mean(group, "speed/training_seconds", "{:,.1f} s"),
        "failed": lambda group: str(len(group.ids("FAILED")) or ""),
        "pruned": lambda group: str(len(group.ids("PRUNED")) or ""),
        "unfinished": lambda group: str(len(group.ids("RUNNING", "KILLED")) or ""),
    }
    if comparison.baseline:
        cells["against the baseline (95% interval)"] = lambda group: _against_baseline(comparison, group)
    else:
        cells["lead over the next (95% interval)"] = _lead
    columns = {head: list(map(cell, comparison.all_groups)) for head, cell in cells.items()}
    return {head: column for head, column in columns.items() if any(column)}


def heading(comparison: Comparison) -> str:
    """The sentences above the table."""
    spread = ": mean ± standard deviation over seeds" if any(len(g.scored) > 1 for g in comparison.groups) else ""
    text = f"Ranked by {comparison.metric}, {'lower' if comparison.sign > 0 else 'higher'} is better{spread}."
    if comparison.tuned:
        text += f" Each row uses its own best {' and '.join(comparison.tuned)}, chosen on {comparison.best.objective}."
    if len(comparison.sections) > 1:
        text += " Each data set is ranked on its own."
    if comparison.baseline and (others := max(map(len, comparison.sections)) - 1) > 1:
        text += f" The intervals against the baseline are corrected for {others} comparisons."
    return text


def verdicts(comparison: Comparison) -> list[str]:
    """One for each data set."""
    return [_verdict(part) for part in comparison.parts]


def _verdict(comparison: Comparison) -> str:
    """Say whether the leader's lead is more than noise: over the baseline if there is one, or else over the next."""
    if len(comparison.groups) < 2:
        return "Only one setting has a score, so there is nothing to compare it with."
    first, second = comparison.groups[:2]
    if comparison.baseline is None:
        lead = first.lead
    elif comparison.baseline is first:
        lead = _as_lead(second.against_baseline)
    else:
        second = comparison.baseline
        lead = _as_lead(first.against_baseline)
    gap = abs((first.mean() or 0) - (second.mean() or 0))
    ahead, behind = name(comparison, first), name(comparison, second)
    outcome = f"leads {behind} by {gap:.3g}" if gap else f"ties with {behind}"
    words = f"On {comparison.metric}, {ahead} {outcome}"
    if not lead:
        return f"{words}. A significance test needs {MIN_SEEDS} seeds of each, as in seed=0,1,2."
    if lead.low == lead.high == 0:
        return f"{words}, on every seed. Try a finer metric, as in metric=valid/loss."
    interval = f"the 95% confidence interval of the lead is {lead.low:.3g} to {lead.high:.3g}"
    return f"{words}. That {'is significant' if lead.significant else 'may be noise'}: {interval}."


def show(comparison: Comparison) -> None:
    """Print the ranking, the verdict and any warnings."""
    pruned = [group for group in comparison.unranked if len(group.ids("PRUNED")) == len(group.records)]
    listed = replace(comparison, unranked=[group for group in comparison.unranked if group not in pruned])
    ranks = listed.ranks + ["-"] * len(listed.unranked)
    columns = [("#", ranks), *settings(listed).items(), *results(listed).items()]
    columns.append(("its best run", [group.scored[0].id[:8] for group in listed.groups] + [""] * len(listed.unranked)))
    shown = [[printable(cell) for cell in (head, *column[:_TERMINAL_ROWS])] for head, column in columns]
    widths = [max(map(len, column)) for column in shown]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*shown, strict=True)]
    if len(ranks) > _TERMINAL_ROWS:
        lines.append(f"... and {len(ranks) - _TERMINAL_ROWS} more, in the report.")
    if pruned:
        lines.append(f"... and {sum(len(group.records) for group in pruned)} pruned.")
    outcomes = [*verdicts(comparison), *map(baselines.outcome, comparison.simple_baselines)]
    log.info("\n".join([heading(comparison), "", *lines, "", *outcomes, ""]))
    for warning in comparison.warnings:
        log.warning(warning)


def export_command(comparison: Comparison) -> str | None:
    """For the leading group's best run, which `run=last` seldom is. None if its files are out of reach."""
    try:
        saved = Saved.of(comparison.groups[0].scored[0].run)
        kind = usual_format(saved)
        trust = " trust=true" if saved.config.names_foreign_code() else ""
    except (UserError, RunError):
        return None
    named_format = "" if kind == "onnx" else f" format={kind}"
    return f"python -m seqexp.export run={saved.run.id}{named_format}{trust}"


def _mean_and_std(group: Group, metric: str, column: Sequence[Group]) -> str:
    mean, std = group.mean(metric), group.std(metric)
    if mean is None or std is None:
        return "" if mean is None else number(mean)
    decimals = _decimals(column, metric, std)
    return f"{number(mean)} ± {std:.2g}" if decimals is None else f"{mean:,.{decimals}f} ± {std:,.{decimals}f}"


def _decimals(column: Sequence[Group], metric: str, spread: float) -> int | None:
    """To the second digit of the two leaders' standard deviations, or the first of `spread`. None for too many."""
    if not 0 < spread < 1e9:
        return None
    stds = [group.std(metric) or 0 for group in column[:2]]
    finest = min((std for std in stds if 0 < std < math.inf), default=spread)
    decimals = max(1 - math.floor(math.log10(finest)), -math.floor(math.log10(spread)), 0)
    return decimals if decimals < 7 else None


def _mean(group: Group, metric: str, form: str) -> str:
    mean = group.mean(metric)
    return "" if mean is None else form.format(mean)


def _lead(group: Group) -> str:
    lead = group.lead
    if not lead:
        return ""
    if lead.low == lead.high == 0:
        return "tie"
    return f"{'significant' if lead.significant else 'may be noise'} ({lead.low:.3g} to {lead.high:.3g})"


def difference(comparison: Comparison, group: Group) -> str:
    """A group's difference from the baseline, with any interval."""
    if group in comparison.bases:
        return "baseline"
    gap = group.against_baseline
    if not gap:
        return ""
    if gap.low is None or gap.high is None:
        return f"{gap.difference:+.3g}"
    nearest = min(map(abs, (gap.low, gap.difference or gap.high, gap.high, gap.high - gap.low)))  # none may seem 0
    decimals = _decimals(comparison.groups, comparison.metric, nearest)
    form = ".3g" if decimals is None else f".{decimals}f"
    return f"{gap.difference:+{form}} ({gap.low:{form}} to {gap.high:{form}})"


def _against_baseline(comparison: Comparison, group: Group) -> str:
    shown = difference(comparison, group)
    gap = group.against_baseline
    if group in comparison.bases or not gap:
        return shown
    if gap.low is None:
        return f"{shown}, too few seeds"
    if gap.significant:
        return f"{shown}, {'better' if comparison.sign * gap.difference < 0 else 'worse'}"
    return f"{shown}, {'tie' if gap.low == gap.high else 'may be noise'}"


def _as_lead(gap: Difference | None) -> Difference | None:
    """The same difference, seen from the group that is ahead."""
    if gap is None or gap.low is None or gap.high is None:
        return None
    return gap if gap.difference >= 0 else Difference(-gap.difference, -gap.high, -gap.low)
