"""A comparison's figures. Each group has a label, a marker and dashes, so they can be read without colour."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple
from warnings import catch_warnings, filterwarnings

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from seqexp.base import atomic
from seqexp.base.plain_text import printable
from seqexp.comparison import ranking, scaling
from seqexp.comparison.axes import log_scale_if_wide, score_axis, score_limit, short_number, x_positions
from seqexp.comparison.baselines import baselines_of
from seqexp.comparison.comparison import Comparison, tuning_scores
from seqexp.comparison.directions import direction
from seqexp.comparison.fairness import BUDGET_RATIO
from seqexp.comparison.groups import Group
from seqexp.tracking.records import Record
from seqexp.tracking.run import metric_key

MAX_CURVES = 20
_MAX_POINTS = 400
_LEGEND_WIDTH = 115
"""In characters."""
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#1d2329", "#e69f00", "#56b4e9")  # Okabe and Ito's
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.")
_GREY = "#767d86"
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse matplotlib's usual Type 3
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eceef1",
    "axes.axisbelow": True,
}

Band = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class LegendEntry:
    """How a group is drawn."""

    group: Group
    label: str
    """Its rank, or for a group without one its place in brackets."""
    name: str
    colour: str
    marker: str
    dashes: str


class Plot(NamedTuple):
    """What a panel of learning curves has on its axes."""

    metric: str
    x_label: str
    sign: int
    """1 if less of the metric is better, and -1 if more is."""


Curves = dict[Plot, list[tuple[LegendEntry, Band]]]


def legend_entries(comparison: Comparison) -> list[LegendEntry]:
    """One for each row of the table."""
    entries = []
    for index, group in enumerate(comparison.all_groups):
        name = ranking.name(comparison, group)
        if group.scored:
            entries.append(LegendEntry(group, comparison.ranks[index], name, *_nth_style(index)))
        else:
            entries.append(LegendEntry(group, f"({index + 1})", name, _GREY, "x", ":"))
    return entries


def drawn_entries(curves: Curves) -> list[LegendEntry]:
    """Those that have a curve."""
    return list(dict.fromkeys(entry for bands in curves.values() for entry, _ in bands))


def read_curves(comparison: Comparison) -> Curves:
    """The validation and training curves of the first groups that have any."""
    drawn = [entry for entry in legend_entries(comparison) if entry.group.scored or entry.group.ids("PRUNED")][
        :MAX_CURVES
    ]
    runs = [entry.group.scored or [record for record in entry.group.records if record.pruned] for entry in drawn]
    step_sizes = _targets_per_step(runs)
    curves: Curves = {}
    for split, placed in (("valid", dict), ("train", centred)):
        metric = _curve_metric(comparison, split)
        plot = Plot(metric, "targets seen" if step_sizes else "step", direction(metric, [comparison.best]))
        for entry, records, step_size in zip(drawn, runs, step_sizes or [1.0] * len(runs), strict=True):
            points = [placed(record.curve(metric)).items() for record in records]
            finite = [{step * step_size: value for step, value in curve if np.isfinite(value)} for curve in points]
            if any(finite):
                curves.setdefault(plot, []).append((entry, band([curve for curve in finite if curve])))
    return curves


def _curve_metric(comparison: Comparison, split: str) -> str:
    """The metric that ranks, if runs log it as they train. Of one column's, they log the total over all columns."""
    name, best = comparison.metric_name, comparison.best
    candidates = (name, name.partition("/")[0], best.objective.partition("/")[2])
    logged = best.run.record.data.metrics
    return next((f"{split}/{one}" for one in candidates if metric_key(f"{split}/{one}") in logged), f"{split}/loss")


def _targets_per_step(groups: Sequence[Sequence[Record]]) -> list[float]:
    """Each group's targets in a step, if all are known and they differ. By step, a longer window would seem ahead."""
    totals = [records[0].curve("train/total_targets").items() for records in groups]
    step_sizes = [next((total / step for step, total in reversed(curve) if step), 0.0) for curve in totals]
    return step_sizes if step_sizes and 0 < BUDGET_RATIO * min(step_sizes) < max(step_sizes) else []


def centred(curve: dict[int, float]) -> dict[float, float]:
    """A training point is a mean over the steps since the point before, so it belongs in their middle."""
    return {(before + step) / 2: curve[step] for before, step in zip([0, *curve], curve, strict=False)}


def band(curves: Sequence[dict[Any, float]]) -> Band:
    """Steps, and the median, lowest and highest there of the runs that have come so far. Their steps need not agree."""
    steps = np.unique([step for curve in curves for step in curve])
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _MAX_POINTS).round().astype(int))]
    values = np.array([np.interp(steps, list(c), list(c.values()), left=np.nan, right=np.nan) for c in curves])
    return steps, np.nanmedian(values, axis=0), np.nanmin(values, axis=0), np.nanmax(values, axis=0)


def curves_svg(plot: Plot, bands: Sequence[tuple[LegendEntry, Band]]) -> str:
    """One metric's learning curves."""
    with _style():
        figure = Figure(figsize=(4.8, 3.7), layout="constrained")
        _draw_curves(figure.subplots(), plot, bands)
        return _svg(figure)


def write_pdf(path: Path, curves: Curves, settings: Sequence[str]) -> None:
    """The learning curves side by side. The legend names the `settings` once, and gives each group's values."""
    with _style(), atomic.writing(path) as file:
        entries = drawn_entries(curves)
        values = {entry.label: [entry.group.settings.get(setting, "-") for setting in settings] for entry in entries}
        texts = [_legend_line(f"{label}:  ", map(ranking.for_paper, row)) for label, row in values.items()]
        columns = min(max(_LEGEND_WIDTH // (max(map(len, texts), default=0) + 10), 1), 4)
        figure = Figure(figsize=(8.6, 4 + 0.2 * len(texts) / columns), layout="constrained")
        panels = figure.subplots(1, len(curves) or 1, squeeze=False)[0]
        for axes, (plot, bands) in zip(panels, curves.items(), strict=False):
            _draw_curves(axes, plot, bands)
        if samples := [panels[0].plot([], [], **_line_style(entry))[0] for entry in entries]:
            style: dict[str, Any] = {"fontsize": 9, "title_fontsize": 9, "frameon": False, "handlelength": 3}
            title = _legend_line("", settings)
            figure.legend(samples, texts, title=title, loc="outside lower center", ncols=columns, **style)
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})


def write_scaling_pdf(path: Path, lines: Sequence[scaling.Line], x: str, metric: str, sign: int) -> None:
    """Each line through its groups' means, with a bar from the lowest seed to the highest."""
    lines = lines[:MAX_CURVES]
    values = [value for line in lines for value, _ in line.points]
    with _style(), atomic.writing(path) as file:
        figure = Figure(figsize=(6, 4 + 0.2 * len(lines)), layout="constrained")
        axes = figure.subplots()
        if all(type(value) in (int, float) for value in values):
            log_scale_if_wide(axes.xaxis, values)
            if x not in scaling.MEASURES and len(set(values)) <= 8:
                axes.set_xticks(sorted(set(values)))
            axes.xaxis.set_major_formatter(short_number)
            positions = iter(values)
        else:
            positions = iter(x_positions(axes, values, jitter=False))
        samples = []
        for index, line in enumerate(lines):
            xs, groups = [next(positions) for _ in line.points], [group for _, group in line.points]
            style = _line_style(LegendEntry(groups[0], "", "", *_nth_style(index)))
            style["markersize"] = 6
            seeds = [group.values() for group in groups]
            axes.vlines(xs, list(map(min, seeds)), list(map(max, seeds)), color=style["color"], linewidth=1)
            samples += axes.plot(xs, np.array([group.mean() for group in groups]), **style)
        axes.set(xlabel=printable(scaling.label(x)), ylabel=metric)
        seeds = [group.values() for line in lines for _, group in line.points]
        # Sizes may differ by any factor, so each group's best seed is shown.
        limit = sign * max(sign * score_limit([scores[0]], sign) for scores in seeds)
        score_axis(axes, np.concatenate(seeds), limit, sign)
        names = [
            _legend_line("", [f"{key}={ranking.for_paper(value)}" for key, value in line.settings.items()])
            for line in lines
        ]
        if any(names):
            figure.legend(samples, names, loc="outside lower center", fontsize=9, frameon=False, handlelength=3)
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})


def against_svg(comparison: Comparison, setting: str) -> str | None:
    """The metric of each run against one setting. For a tuned one, the validation score of each value tried."""
    tuned = setting in comparison.tuned
    points = []
    for entry in legend_entries(comparison):
        group = entry.group
        scores = tuning_scores(group).items() if tuned else [(group, value) for value in group.values()]
        points += [(entry, tried.settings[setting], score) for tried, score in scores if setting in tried.settings]
    if not points:
        return None
    with _style():
        figure = Figure(figsize=(3.9, 3.2), layout="constrained")
        axes = figure.subplots()
        metric = comparison.best.objective if tuned else comparison.metric
        xs = x_positions(axes, [value for _, value, _ in points], jitter=not tuned)
        placed = [(entry, x, score) for x, (entry, _, score) in zip(xs, points, strict=True)]
        _draw_scores(axes, placed, direction(metric, [comparison.best]), joined=tuned and len(comparison.tuned) == 1)
        axes.set(xlabel=setting, ylabel=metric)
        return _svg(figure)


def baselines_svg(comparison: Comparison, metric: str) -> str:
    """Each run's test score by its group's rank, and a line for each simple baseline. Groups may differ in theirs."""
    entries = legend_entries(comparison)[: len(comparison.groups)][:MAX_CURVES]
    scores = []
    levels: dict[str, dict[int, float]] = {}
    for rank, entry in enumerate(entries, 1):
        scores += [(entry, rank, score) for score in entry.group.values(metric)]
        for baseline in baselines_of(entry.group):
            if baseline.metric == metric:
                levels.setdefault(baseline.name, {})[rank] = baseline.score
    with _style():
        figure = Figure(figsize=(4.8, 3.2), layout="constrained")
        axes = figure.subplots()
        for (name, by_rank), dashes in zip(levels.items(), cycle(("--", ":", "-.", "-"))):
            edges = [rank + side for rank in by_rank for side in (-0.5, 0.5)]
            heights = np.repeat(list(by_rank.values()), 2)
            axes.plot(edges, heights, color="#1d2329", linestyle=dashes, linewidth=1.2, label=f"{name} baseline")
        shown = [score for by_rank in levels.values() for score in by_rank.values()]
        _draw_scores(axes, scores, direction(metric, [comparison.best]), joined=False, also_shown=shown)
        axes.set(xlabel="rank", ylabel=metric, xticks=range(1, len(entries) + 1), xlim=(0.5, len(entries) + 0.5))
        figure.legend(loc="outside lower center", ncols=2, fontsize=9, frameon=False)
        return _svg(figure)


@cache
def sample_svg(colour: str, marker: str, dashes: str) -> str:
    """A short stretch of a group's line, for the table."""
    with _style():
        figure = Figure(figsize=(0.42, 0.14), frameon=False)
        figure.add_artist(Line2D([0, 0.5, 1], [0.5] * 3, color=colour, marker=marker, ls=dashes, markevery=[1]))
        return _svg(figure)


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), catch_warnings():
        filterwarnings("ignore", r"(?s)Glyph .* missing|Matplotlib currently does not support")  # a name in any script
        yield


def _legend_line(start: str, parts: Iterable[str]) -> str:
    text = start + printable(", ".join(parts))
    return text if len(text) <= _LEGEND_WIDTH else f"{text[:_LEGEND_WIDTH]}…"


def _nth_style(index: int) -> tuple[str, str, str]:
    """A colour, a marker and dashes."""
    turn, colour = divmod(index, len(_COLOURS))
    return _COLOURS[colour], _MARKERS[index % len(_MARKERS)], _DASHES[turn % len(_DASHES)]


def _line_style(entry: LegendEntry) -> dict[str, Any]:
    return {
        "color": entry.colour,
        "marker": entry.marker,
        "linestyle": entry.dashes,
        "markersize": 4.5,
        "linewidth": 1.3,
    }


def _draw_curves(axes: Any, plot: Plot, bands: Sequence[tuple[LegendEntry, Band]]) -> None:
    levels = []
    for entry, (steps, median, low, high) in reversed(bands):  # the best on top
        axes.fill_between(steps, low, high, color=entry.colour, alpha=0.15, linewidth=0)
        axes.vlines(steps[-1], low[-1], high[-1], color=entry.colour, linewidth=1)  # a band of one point has no area
        axes.plot(steps, median, markevery=slice(-1, None, -(len(steps) // 8 + 1)), **_line_style(entry))
        # Its best seed's score after a tenth of training: past the first steep drop, and before any divergence.
        early = steps <= max(steps[0], steps[-1] / 10)
        levels.append(low[early].min() if plot.sign > 0 else high[early].max())
    axes.set(xlabel=plot.x_label, ylabel=plot.metric, xlim=(0, None))
    axes.xaxis.set_major_formatter(short_number)
    scores = np.concatenate([values for _, (_, *lines) in bands for values in lines])
    limits = score_axis(axes, scores, score_limit(levels, plot.sign), plot.sign)
    _label_ends(axes, [(entry, steps[-1], np.clip(median[-1], *limits)) for entry, (steps, median, _, _) in bands])


def _draw_scores(
    axes: Any,
    points: Sequence[tuple[LegendEntry, float, float]],
    sign: int,
    joined: bool,
    also_shown: Sequence[float] = (),
) -> None:
    """A marker for each point. One that is cut off becomes an arrow at the edge. `also_shown` is never cut off."""
    levels = []
    for entry in dict.fromkeys(entry for entry, _, _ in points):
        xs, scores = zip(*sorted((x, score) for owner, x, score in points if owner is entry), strict=True)
        style = _line_style(entry) if joined else _line_style(entry) | {"linestyle": ""}
        axes.plot(xs, scores, **style, alpha=0.8)
        levels.append(min(scores) if sign > 0 else max(scores))
    limit = sign * max(sign * score for score in (score_limit(levels, sign), *also_shown))
    bottom, top = score_axis(axes, np.array([*(score for _, _, score in points), *also_shown]), limit, sign)
    for entry, x, score in points:
        if not bottom <= score <= top:
            arrow, edge, side = ("↑", top, "top") if score > top else ("↓", bottom, "bottom")
            axes.text(x, edge, arrow, color=entry.colour, ha="center", va=side, weight="bold")


def _label_ends(axes: Any, ends: Sequence[tuple[LegendEntry, float, float]]) -> None:
    """Each curve's label stands right of the axes, as near to its last value as the others allow."""
    ends = sorted(ends, key=lambda end: end[2])
    wanted = (axes.transData + axes.transAxes.inverted()).transform([end[1:] for end in ends])[:, 1]
    spacing = np.arange(len(ends)) / MAX_CURVES
    heights = np.minimum(np.maximum.accumulate(wanted - spacing), 1 - spacing[-1]) + spacing
    line = {"arrowstyle": "-", "color": "#aab0b8", "linewidth": 0.5, "relpos": (0, 0.5), "shrinkA": 1}
    text = {"va": "center", "size": 9, "annotation_clip": False}
    for (entry, *end), height in zip(ends, heights, strict=True):
        axes.annotate(entry.label, end, (1.05, height), textcoords="axes fraction", arrowprops=line, **text)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return f"<svg{text.getvalue().partition('<svg')[2]}"
