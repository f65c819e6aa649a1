"""A comparison in words and as a table, for the terminal and the report alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from seqexp.base.messages import log
from seqexp.base.plain_text import number
from seqexp.config.defaults import options
from seqexp.sweeps.comparison import FEWEST_SEEDS, Comparison, Group
from seqexp.sweeps.directions import direction
from seqexp.sweeps.trial import describe, spell

_TERMINAL_ROWS = 30


def setting_keys(comparison: Comparison) -> list[str]:
    """The keys in which the groups differ, in the table's order."""
    groups = sorted(comparison.groups + comparison.unranked, key=lambda group: -len(group.settings))
    return list(dict.fromkeys(key for group in groups for key in group.settings))


def table(comparison: Comparison) -> list[list[str]]:
    """The header and a row for each group, without the columns that would be empty."""
    groups, test = comparison.groups + comparison.unranked, comparison.test_metric

    def cells(cell: Callable[[Group], str]) -> list[str]:
        return [cell(group) for group in groups]

    def setting(key: str) -> list[str]:
        return cells(lambda group: spell(group.settings.get(key, "")))

    columns = {"#": [str(rank + 1) if group.scored else "-" for rank, group in enumerate(groups)]}
    columns |= {key: setting(key) for key in setting_keys(comparison)}
    columns |= {
        comparison.metric: cells(lambda group: _spread(group, comparison.metric)),
        "runs": cells(lambda group: str(len(group.scored))),
        test: cells(lambda group: _spread(group, test)),
        "parameters": cells(lambda group: _mean(group, "model/parameters", "{:,.0f}")),
        "training": cells(lambda group: _mean(group, "speed/training_seconds", "{:,.1f} s")),
        "failed": cells(lambda group: str(len(group.ids("FAILED")) or "")),
        "pruned": cells(lambda group: str(len(group.ids("PRUNED")) or "")),
        "unfinished": cells(lambda group: str(len(group.ids("RUNNING", "KILLED")) or "")),
        "lead over the next": cells(_lead),
    }
    return [
        list(row) for row in zip(*([name, *column] for name, column in columns.items() if any(column)), strict=True)
    ]


def heading(comparison: Comparison) -> str:
    """The sentence above the table."""
    better = "lower" if direction(comparison.metric, comparison.groups[0].scored) > 0 else "higher"
    spread = ": mean ± standard deviation over seeds" if any(len(g.scored) > 1 for g in comparison.groups) else ""
    return f"Ranked by {comparison.metric}, {better} is better{spread}."


def verdict(comparison: Comparison) -> str:
    """Say whether the leader's lead is more than noise."""
    if len(comparison.groups) < 2:
        return "Only one setting has a score, so there is no verdict."
    first, second = comparison.groups[:2]
    gap = abs((first.mean() or 0) - (second.mean() or 0))
    ahead, behind = describe(first.settings), describe(second.settings)
    words = f"{ahead} leads {behind} by {gap:.3g}" if gap else f"{ahead} ties with {behind}"
    if not (lead := first.lead):
        return f"{words}. No verdict: that takes {FEWEST_SEEDS} seeds of each, as in seed=0,1,2."
    if lead.low == lead.high == 0:
        return f"{words}, on every seed. Try a finer metric, as in metric=valid/loss."
    interval = f"the 95% interval of the lead is {lead.low:.3g} to {lead.high:.3g}"
    return f"{words}. That {'is more than noise' if lead.is_real else 'may be noise'}: {interval}."


def show(comparison: Comparison) -> None:
    """Print the ranking, the verdict and any warnings."""
    pruned = [group for group in comparison.unranked if len(group.ids("PRUNED")) == len(group.records)]
    rows = table(replace(comparison, unranked=[group for group in comparison.unranked if group not in pruned]))
    shown = rows[: _TERMINAL_ROWS + 1]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    more = [f"... and {len(rows) - len(shown)} more, in the report."] if len(rows) > len(shown) else []
    more += [f"... and {sum(len(group.records) for group in pruned)} pruned."] if pruned else []
    log.info("\n".join([heading(comparison), "", *lines, *more, "", verdict(comparison), ""]))
    for warning in comparison.warnings:
        log.warning(warning)


def export_command(comparison: Comparison) -> str:
    """For the leading group's best run, which `run=last` seldom is."""
    record = comparison.groups[0].scored[0]
    own_cell = record.parameters.get("cell") not in options("cell")
    return f"python -m seqexp.export run={record.id}" + (" format=saved_model" if own_cell else "")


def _spread(group: Group, metric: str) -> str:
    mean, std = group.mean(metric), group.std(metric)
    return "" if mean is None else number(mean) + ("" if std is None else f" ± {float(f'{std:.2g}'):g}")


def _mean(group: Group, metric: str, form: str) -> str:
    return "" if (mean := group.mean(metric)) is None else form.format(mean)


def _lead(group: Group) -> str:
    if not (lead := group.lead):
        return ""
    if lead.low == lead.high == 0:
        return "tie"
    return f"{'real' if lead.is_real else 'may be noise'} ({lead.low:.2g} to {lead.high:.2g})"
