"""A comparison in words and as a table, for the terminal and the report alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from seqexp.base.messages import log
from seqexp.base.plain_text import number, printable
from seqexp.comparison.comparison import Comparison
from seqexp.comparison.groups import Group
from seqexp.comparison.intervals import FEWEST_SEEDS, Difference
from seqexp.config.settings import format_settings, format_value
from seqexp.errors import RunError, UserError
from seqexp.formats.exporting import usual_format
from seqexp.runs.saved import Saved

_TERMINAL_ROWS = 30

Columns = dict[str, list[str]]
"""By heading, a cell for each group: the ranked ones, and then the rest."""


def setting_keys(comparison: Comparison) -> list[str]:
    """The keys in which the groups differ, in the table's order."""
    groups = sorted(comparison.groups + comparison.unranked, key=lambda group: -len(group.settings))
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    return sorted(keys, key=lambda key: key in comparison.tuned)


def name(comparison: Comparison, group: Group) -> str:
    """The group's settings, in the table's order."""
    return format_settings(dict(sorted(group.settings.items(), key=lambda setting: setting[0] in comparison.tuned)))


def settings(comparison: Comparison) -> Columns:
    """The columns that name the groups."""
    groups = comparison.groups + comparison.unranked
    return {key: [format_value(group.settings.get(key, "")) for group in groups] for key in setting_keys(comparison)}


def results(comparison: Comparison) -> Columns:
    """The other columns, without those that would be empty."""
    cells: dict[str, Callable[[Group], str]] = {
        comparison.metric: lambda group: _spread(group, comparison.metric, comparison.groups),
        "runs": lambda group: str(len(group.scored)),
        comparison.test_metric: lambda group: _spread(group, comparison.test_metric, comparison.groups),
        "width": lambda group: str(group.width or ""),
        "parameters": lambda group: _mean(group, "model/parameters", "{:,.0f}"),
        "training": lambda group: _mean(group, "speed/training_seconds", "{:,.1f} s"),
        "failed": lambda group: str(len(group.ids("FAILED")) or ""),
        "pruned": lambda group: str(len(group.ids("PRUNED")) or ""),
        "unfinished": lambda group: str(len(group.ids("RUNNING", "KILLED")) or ""),
    }
    if comparison.baseline:
        cells["against the baseline (95% interval)"] = lambda group: _against_baseline(comparison, group)
    else:
        cells["lead over the next (95% interval)"] = _lead
    columns = {head: list(map(cell, comparison.groups + comparison.unranked)) for head, cell in cells.items()}
    return {head: column for head, column in columns.items() if any(column)}


def heading(comparison: Comparison) -> str:
    """The sentences above the table."""
    spread = ": mean ± standard deviation over seeds" if any(len(g.scored) > 1 for g in comparison.groups) else ""
    text = f"Ranked by {comparison.metric}, {'lower' if comparison.sign > 0 else 'higher'} is better{spread}."
    if comparison.tuned:
        text += f" Each has its own best {' and '.join(comparison.tuned)}, chosen on {comparison.best.objective}."
    if comparison.baseline and (others := len(comparison.groups) - 1) > 1:
        text += f" The intervals against the baseline are corrected for {others} comparisons."
    return text


def verdict(comparison: Comparison) -> str:
    """Say whether the leader's lead is more than noise: over the baseline if there is one, or else over the next."""
    if len(comparison.groups) < 2:
        return "Only one setting has a score, so there is no verdict."
    first, second = comparison.groups[:2]
    lead = first.lead
    if comparison.baseline:
        second = second if comparison.baseline is first else comparison.baseline
        lead = _as_lead((second if comparison.baseline is first else first).against_baseline)
    gap = abs((first.mean() or 0) - (second.mean() or 0))
    ahead, behind = name(comparison, first), name(comparison, second)
    words = f"On {comparison.metric}, " + (
        f"{ahead} leads {behind} by {gap:.3g}" if gap else f"{ahead} ties with {behind}"
    )
    if not lead:
        return f"{words}. No verdict: that takes {FEWEST_SEEDS} seeds of each, as in seed=0,1,2."
    if lead.low == lead.high == 0:
        return f"{words}, on every seed. Try a finer metric, as in metric=valid/loss."
    interval = f"the 95% interval of the lead is {lead.low:.3g} to {lead.high:.3g}"
    return f"{words}. That {'is more than noise' if lead.is_real else 'may be noise'}: {interval}."


def show(comparison: Comparison) -> None:
    """Print the ranking, the verdict and any warnings."""
    pruned = [group for group in comparison.unranked if len(group.ids("PRUNED")) == len(group.records)]
    listed = replace(comparison, unranked=[group for group in comparison.unranked if group not in pruned])
    ranks = [str(rank + 1) for rank in range(len(listed.groups))] + ["-"] * len(listed.unranked)
    columns = [("#", ranks), *settings(listed).items(), *results(listed).items()]
    columns.append(("its best run", [group.scored[0].id[:8] for group in listed.groups] + [""] * len(listed.unranked)))
    shown = [[printable(cell) for cell in (head, *column[:_TERMINAL_ROWS])] for head, column in columns]
    widths = [max(map(len, column)) for column in shown]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*shown, strict=True)]
    more = [f"... and {len(ranks) - _TERMINAL_ROWS} more, in the report."] if len(ranks) > _TERMINAL_ROWS else []
    more += [f"... and {sum(len(group.records) for group in pruned)} pruned."] if pruned else []
    log.info("\n".join([heading(comparison), "", *lines, *more, "", verdict(comparison), ""]))
    for warning in comparison.warnings:
        log.warning(warning)


def export_command(comparison: Comparison) -> str | None:
    """For the leading group's best run, which `run=last` seldom is. None if its files are out of reach."""
    try:
        saved = Saved.of(comparison.groups[0].scored[0].run)
        kind, trust = usual_format(saved), saved.config.names_foreign_code()
    except (UserError, RunError):
        return None
    return f"python -m seqexp.export run={saved.run.id}{f' format={kind}' * (kind != 'onnx')}{' trust=true' * trust}"


def _spread(group: Group, metric: str, column: Sequence[Group]) -> str:
    mean, std = group.mean(metric), group.std(metric)
    if mean is None or not std or not math.isfinite(mean + std):
        return "" if mean is None else number(mean) + ("" if std is None else f" ± {std:g}")
    places = _places(column, metric, std)
    return f"{number(mean)} ± {std:.2g}" if places is None else f"{mean:,.{places}f} ± {std:,.{places}f}"


def _places(column: Sequence[Group], metric: str, spread: float) -> int | None:
    """To the second digit of the two leaders' deviations, or to the first of `spread`. None for too many digits."""
    if not 0 < spread < 1e9:
        return None
    finest = min((std for one in column[:2] if 0 < (std := one.std(metric) or 0) < math.inf), default=spread)
    places = max(1 - math.floor(math.log10(finest)), -math.floor(math.log10(spread)), 0)
    return places if places < 7 else None


def _mean(group: Group, metric: str, form: str) -> str:
    return "" if (mean := group.mean(metric)) is None else form.format(mean)


def _lead(group: Group) -> str:
    if not (lead := group.lead):
        return ""
    if lead.low == lead.high == 0:
        return "tie"
    return f"{'real' if lead.is_real else 'may be noise'} ({lead.low:.3g} to {lead.high:.3g})"


def difference(comparison: Comparison, group: Group) -> str:
    """A group's difference from the baseline, with any interval."""
    if group is comparison.baseline:
        return "baseline"
    if not (gap := group.against_baseline):
        return ""
    if gap.low is None or gap.high is None:
        return f"{gap.difference:+.3g}"
    nearest = min(map(abs, (gap.low, gap.difference or gap.high, gap.high, gap.high - gap.low)))  # none may seem 0
    form = ".3g" if (places := _places(comparison.groups, comparison.metric, nearest)) is None else f".{places}f"
    return f"{gap.difference:+{form}} ({gap.low:{form}} to {gap.high:{form}})"


def _against_baseline(comparison: Comparison, group: Group) -> str:
    shown = difference(comparison, group)
    if group is comparison.baseline or not (gap := group.against_baseline):
        return shown
    if gap.low is None:
        return f"{shown}, too few seeds"
    word = "better" if comparison.sign * gap.difference < 0 else "worse"
    word = word if gap.is_real else "tie" if gap.low == gap.high else "may be noise"
    return f"{shown}, {word}"


def _as_lead(gap: Difference | None) -> Difference | None:
    """The same difference, seen from the group that is ahead."""
    if gap is None or gap.low is None or gap.high is None:
        return None
    return gap if gap.difference >= 0 else Difference(-gap.difference, -gap.high, -gap.low)
