"""report.html: a comparison on one page that needs no other file, no script and no network."""

from __future__ import annotations

from html import escape
from pathlib import Path
from string import Template

from seqexp.comparison import figures, ranking
from seqexp.comparison.comparison import Comparison
from seqexp.comparison.intervals import MIN_SEEDS
from seqexp.config.settings import format_value


def page(comparison: Comparison, curves: figures.Curves, title: str) -> str:
    """The report's HTML."""
    best = comparison.best
    metric = comparison.metric
    learning = [_figure(figures.curves_svg(plot, bands), " by ".join(plot)) for plot, bands in curves.items()]
    drawn = {key: figures.against_svg(comparison, key) for key in ranking.setting_keys(comparison)}
    settings = [_figure(svg, f"{metric} against {key}") for key, svg in drawn.items() if svg]
    entries = figures.drawn_entries(curves)
    return Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        title=escape(title),
        verdict=escape(ranking.verdict(comparison)),
        warnings="".join(f'<p class="warning">{escape(warning)}</p>' for warning in comparison.warnings),
        heading=escape(ranking.heading(comparison)),
        table=_table(comparison),
        intervals=_intervals(comparison),
        most=figures.MAX_CURVES,
        curves="".join(learning) or "<p>The runs have no curve of this metric.</p>",
        legend="".join(f"<li>{_sample(entry)} <b>{entry.label}</b> {escape(entry.name)}</li>" for entry in entries),
        settings="".join(settings) or "<p>No setting varies.</p>",
        best=escape(f"Run {best.id}: {metric} {best.score(metric):.5g}."),
        command=escape(best.tags.get("command", "")),
        failures=_failures(comparison),
    )


def _table(comparison: Comparison) -> str:
    """Each cell carries its heading, for a narrow screen shows a row as a card."""
    columns = ranking.results(comparison)
    order = ranking.setting_keys(comparison)
    headings = "".join(f"<th>{escape(head)}</th>" for head in columns)
    lines = [f"<thead><tr><th>rank and settings</th>{headings}</tr></thead>"]
    for row, entry in enumerate(figures.legend_entries(comparison)):
        settings = {key: format_value(entry.group.settings[key]) for key in order if key in entry.group.settings}
        name = " ".join(f"<span><i>{escape(key)}=</i>{escape(value)}</span>" for key, value in settings.items())
        cells = "".join(f'<td data-head="{escape(head)}">{escape(cells[row])}</td>' for head, cells in columns.items())
        lines.append(f'<tr><th scope="row"><b>{entry.label}</b> {_sample(entry)} {name}</th>{cells}</tr>')
    return "\n".join(lines)


def _intervals(comparison: Comparison) -> str:
    if not (comparison.baseline or any(group.lead for group in comparison.groups)):
        return ""
    against = "less the baseline's" if comparison.baseline else "ahead of the next row's"
    return (
        f'<p class="note">In brackets: the 95% interval of a row\'s {escape(comparison.metric)} {against}, which takes '
        f"{MIN_SEEDS} seeds of each. If it holds 0, the difference may be noise.</p>"
    )


def _failures(comparison: Comparison) -> str:
    items = [
        f"<li><b>{escape(ranking.name(comparison, group))}</b> (run {escape(record.id[:8])}): "
        f"{escape(record.tags.get('error', 'no reason was stored'))}</li>"
        for shown in comparison.all_groups
        for group in shown.tried or [shown]
        for record in group.records
        if record.status == "FAILED"
    ]
    return f"<h2>Failed trials</h2><ul>{''.join(items)}</ul>" if items else ""


def _sample(entry: figures.LegendEntry) -> str:
    return f'<span class="key" aria-hidden="true">{figures.sample_svg(entry.colour, entry.marker, entry.dashes)}</span>'


def _figure(svg: str, label: str) -> str:
    return f'<figure role="img" aria-label="{escape(label)}">{svg}</figure>'
