"""report.html: a comparison on one page that needs no other file, no script and no network."""

from __future__ import annotations

import io
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from seqexp.sweeps import ranking
from seqexp.sweeps.comparison import Comparison, Group
from seqexp.sweeps.trial import describe, spell

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
_GREY = "#b0b4ba"
_MOST_CURVES, _MOST_POINTS = 40, 400
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eceef1",
    "axes.axisbelow": True,
}


def page(comparison: Comparison, title: str) -> str:
    """The report's HTML."""
    best = comparison.best
    with matplotlib.rc_context(_STYLE):
        split, _, name = comparison.metric.partition("/")
        name = name if split in ("train", "valid", "best", "test") else best.objective.partition("/")[2]
        curves = "".join(_curves(comparison, f"{split}/{name}") for split in ("valid", "train"))
        settings = "".join(_against(comparison, key) for key in ranking.setting_keys(comparison))
    return Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        title=escape(title),
        verdict=escape(ranking.verdict(comparison)),
        warnings="".join(f'<p class="warning">{escape(warning)}</p>' for warning in comparison.warnings),
        heading=escape(ranking.heading(comparison)),
        table=_table(comparison),
        curves=curves or "<p>The runs have no curve of this metric.</p>",
        settings=settings or "<p>No setting varies.</p>",
        best=escape(f"Run {best.id}: {comparison.metric} {best.score(comparison.metric):.5g}."),
        command=escape(best.tags.get("command", "")),
        failures=_failures(comparison),
    )


def band(curves: Sequence[dict[int, float]]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Steps, and the mean, lowest and highest there of the runs that have come so far. Their steps need not agree."""
    steps = np.unique([step for curve in curves for step in curve])
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int))]
    values = np.array([np.interp(steps, list(c), list(c.values()), left=np.nan, right=np.nan) for c in curves])
    return steps, np.nanmean(values, axis=0), np.nanmin(values, axis=0), np.nanmax(values, axis=0)


def _coloured(comparison: Comparison) -> list[tuple[Group, str]]:
    groups = comparison.groups + comparison.unranked
    return [(group, _COLOURS[i] if group.scored and i < len(_COLOURS) else _GREY) for i, group in enumerate(groups)]


def _table(comparison: Comparison) -> str:
    header, *rows = ranking.table(comparison)
    lines = ["<tr><th></th>" + "".join(f"<th>{escape(cell)}</th>" for cell in header) + "</tr>"]
    for row, (_, colour) in zip(rows, _coloured(comparison), strict=True):
        cells = "".join(f"<td>{escape(cell)}</td>" for cell in row)
        lines.append(f'<tr><td><span class="key" style="background:{colour}"></span></td>{cells}</tr>')
    return "\n".join(lines)


def _failures(comparison: Comparison) -> str:
    items = [
        f"<li><b>{escape(describe(group.settings))}</b> (run {escape(record.id[:8])}): "
        f"{escape(record.tags.get('error', 'no reason was stored'))}</li>"
        for group in comparison.groups + comparison.unranked
        for record in group.records
        if record.status == "FAILED"
    ]
    return f"<h2>Failed trials</h2><ul>{''.join(items)}</ul>" if items else ""


def _curves(comparison: Comparison, metric: str) -> str:
    figure = Figure(figsize=(5.6, 3.6), layout="constrained")
    axes = figure.subplots()
    drawn: list[float] = []
    for group, colour in reversed(_coloured(comparison)[:_MOST_CURVES]):  # the best on top
        runs = group.scored or [record for record in group.records if record.pruned]
        finite = ({step: v for step, v in record.curve(metric).items() if np.isfinite(v)} for record in runs)
        if curves := [curve for curve in finite if curve]:
            steps, mean, low, high = band(curves)
            axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)
            axes.plot(steps, mean, "-" if group.scored else "--", color=colour, marker="." if len(steps) < 30 else "")
            drawn += [low.min(), high.max()]
    axes.set(xlabel="step", ylabel=metric)
    _scale(axes.yaxis, drawn)
    return _svg(figure, f"{metric} by step") if drawn else ""


def _against(comparison: Comparison, key: str) -> str:
    groups = [(group, colour) for group, colour in _coloured(comparison) if group.scored and key in group.settings]
    values = [group.settings[key] for group, _ in groups]
    if not values:
        return ""
    figure = Figure(figsize=(3.7, 3.0), layout="constrained")
    axes = figure.subplots()
    numeric = all(type(value) in (int, float) for value in values)
    if numeric and len(set(values)) > 3:
        places = values
        _scale(axes.xaxis, values)
    else:
        labels = list(map(spell, sorted(set(values)))) if numeric else sorted(set(map(spell, values)))
        aside = np.linspace(-0.2, 0.2, len(values))
        places = [labels.index(spell(value)) + shift for value, shift in zip(values, aside, strict=True)]
        short = [label if len(label) <= 20 else f"…{label[-19:]}" for label in labels]
        axes.set_xticks(range(len(labels)), short, rotation=30 if sum(map(len, short)) > 32 else 0)
        axes.set_xlim(-0.6, len(labels) - 0.4)
    for (group, colour), place in zip(groups, places, strict=True):
        axes.plot([place] * len(group.scored), group.values(), "o", color=colour, alpha=0.75, markersize=5)
    axes.set(xlabel=key, ylabel=comparison.metric)
    _scale(axes.yaxis, [value for group, _ in groups for value in group.values()])
    return _svg(figure, f"{comparison.metric} against {key}")


def _scale(axis: Any, values: Sequence[float]) -> None:
    """Logarithmic where the values span much. Its usual labels are mathtext, which is off."""
    if len(values) and min(values) > 0 and max(values) > 20 * min(values):
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")


def _svg(figure: Figure, label: str) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return f'<figure role="img" aria-label="{escape(label)}"><svg{text.getvalue().partition("<svg")[2]}</figure>'
