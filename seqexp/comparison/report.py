"""report.html: a comparison on one page that needs no other file, no script and no network."""

from __future__ import annotations

from html import escape
from pathlib import Path
from string import Template

from seqexp.comparison import baselines, figures, ranking
from seqexp.comparison.comparison import Comparison
from seqexp.comparison.intervals import MIN_SEEDS
from seqexp.config.settings import format_value


def page(comparison: Comparison, curves: figures.Curves, title: str) -> str:
    """The report's HTML."""
    best = comparison.best
    metric = comparison.metric
    learning = [
        _figure(figures.curves_svg(plot, bands), f"{plot.metric} by {plot.x_label}") for plot, bands in curves.items()
    ]
    drawn = {key: figures.against_svg(comparison, key) for key in ranking.setting_keys(comparison)}
    settings = [_figure(svg, f"{metric} against {key}") for key, svg in drawn.items() if svg]
    entries = figures.drawn_entries(curves)
    return Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        title=escape(title),
        verdicts="".join(f'<p class="verdict">{escape(verdict)}</p>' for verdict in ranking.verdicts(comparison)),
        outcomes="".join(map(_outcome, comparison.simple_baselines)),
        warnings="".join(f'<p class="warning">{escape(warning)}</p>' for warning in comparison.warnings),
        heading=escape(ranking.heading(comparison)),
        table=_table(comparison),
        intervals=_intervals(comparison),
        baselines=_baselines(comparison),
        curves_note=escape(_curves_note(comparison, curves)),
        curves="".join(learning) or "<p>The runs logged no curves.</p>",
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


def _outcome(baseline: baselines.SimpleBaseline) -> str:
    return f'<p class="{"verdict" if baseline.beaten else "warning"}">{escape(baselines.outcome(baseline))}</p>'


def _intervals(comparison: Comparison) -> str:
    if not (comparison.baseline or any(group.lead for group in comparison.groups)):
        return ""
    other = "the baseline" if comparison.baseline else "the next row"
    return (
        f'<p class="note">In parentheses: the 95% confidence interval of the difference in {escape(comparison.metric)} '
        f"between a row and {other}. It needs {MIN_SEEDS} seeds of each. "
        "If it contains 0, the difference may be noise.</p>"
    )


def _baselines(comparison: Comparison) -> str:
    metrics = [baseline.metric for baseline in comparison.simple_baselines]
    if not metrics:
        return ""
    drawn = [_figure(figures.baselines_svg(comparison, metric), f"{metric} and the baselines") for metric in metrics]
    return (
        '<h2>Test scores and simple baselines</h2><p class="note">Each marker is one run. '
        f'The baselines are scored on the same test set.</p><div class="figures">{"".join(drawn)}</div>'
    )


def _curves_note(comparison: Comparison, curves: figures.Curves) -> str:
    """Only what applies to these curves."""
    entries = figures.drawn_entries(curves)
    notes = ["Each curve is labelled with its rank."]
    if len(entries) == figures.MAX_CURVES < len(comparison.all_groups):
        notes.append(f"Only the best {figures.MAX_CURVES} are drawn.")
    if any(len(entry.group.scored) > 1 for entry in entries):
        notes.append("A line is the median over seeds, and its band spans all seeds.")
    if any(not entry.group.scored for entry in entries):
        notes.append("Pruned trials are dotted, and numbered in parentheses.")
    split = comparison.metric.partition("/")[0]
    ranked_by = comparison.metric_name if split in ("train", "valid", "best", "test") else comparison.metric
    if curves and not any(plot.metric.partition("/")[2] == ranked_by for plot in curves):
        shown = " and ".join(plot.metric for plot in curves)
        notes.append(f"Runs log no curve of {comparison.metric}, so these show {shown}.")
    notes.append("A training point averages many steps, and is drawn at their midpoint.")
    return " ".join(notes)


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
