"""Forecasts with their intervals, behind the history that they were made from and over the truth that followed."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from seqexp.base.plain_text import counted
from seqexp.base.plots import short
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.nn.head import Head
from seqexp.tasks.numbers import NumberTask
from seqexp.tasks.task import Predictor

MAX_EVENTS = 2
_LEAST_STEPS = 48
_LEAST_HISTORY = 60  # so that a weekly forecast is seen beside the same weeks of the year before


class _Event(NamedTuple):
    label: str
    feature: int
    value: int


def forecast_figure(
    task: NumberTask, predictor: Predictor, sequences: list[Sequence], origins: list[int], title: str, most: int = 6
) -> Any:
    """Draw series that are forecast from their origins and, while the truth goes on, anew after each horizon."""
    count = len(task.encoding.targets)
    spans = {}
    for at in (_picks(len(sequences) * count, most) // count).tolist():
        end = min(task.last_known_step(sequences[at]), origins[at] + _LEAST_STEPS)
        spans[at] = range(origins[at], max(end, origins[at] + 1))
    found = predictor.outputs([sequences[at] for at in spans], [*spans.values()])
    outputs = {at: own[:: task.encoding.horizon] for at, own in zip(spans, found, strict=True)}
    return draw_forecasts(task, predictor.head, sequences, origins, outputs, title, most)


def _picks(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def draw_forecasts(
    task: NumberTask,
    head: Head,
    sequences: list[Sequence],
    origins: list[int],
    outputs: dict[int, np.ndarray],
    title: str,
    most: int,
) -> Any:
    """A matplotlib figure of the series, or of `most` of them, taken evenly. `outputs` are by a sequence's place."""
    import matplotlib
    from matplotlib.figure import Figure

    encoding = task.encoding
    count, horizon = len(encoding.targets), encoding.horizon
    picks = _picks(len(sequences) * count, most)
    shown = sorted(set((picks // count).tolist()))
    events = _events(encoding, np.concatenate([sequences[at].values for at in shown]))
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "date.converter": "concise"}):
        columns = 2 if len(picks) > 3 else 1
        rows = -(-len(picks) // columns)
        height = 2.4 * rows + 1.2
        figure = Figure((11, height), dpi=110)
        # Fixed margins: a layout engine would take longer than the drawing.
        figure.subplots_adjust(0.09, 0.85 / height, 0.98, 1 - 0.65 / height, wspace=0.22, hspace=0.4)
        for place, (at, target) in enumerate(zip(*np.divmod(picks, count), strict=True)):
            own, axes = outputs[at], figure.add_subplot(rows, columns, place + 1)
            curves = {"prediction": task.predict(head, own)} | task.further_columns(head, own)
            curves = {name: values.reshape(-1, count)[:, target] for name, values in curves.items()}
            truth = task.target_values(sequences[at])[:, target]
            _draw(axes, sequences[at], truth, origins[at], curves, events)
            axes.set_ylabel(short(encoding.targets[target]))
            axes.set_title(short(sequences[at].id) if len(sequences) > 1 else "", loc="left")
        named = {one.get_label(): one for axes in figure.axes for one in axes.get_legend_handles_labels()[0]}
        figure.legend(handles=named.values(), loc="lower center", ncols=3 + MAX_EVENTS, frameon=False)
        title += f", {counted(horizon, 'step')} ahead"
        if len(picks) < len(sequences) * count:
            title += f": {len(picks)} of {len(sequences) * count:,} series"
        figure.suptitle(title, y=1 - 0.1 / height)
    return figure


def _events(encoding: Encoding, values_NF: np.ndarray) -> list[_Event]:
    """The rarer value of each of the first known inputs that are 0 or 1, or one of two categories."""
    events = []
    for at in encoding.known_features:
        name, values = encoding.features[at], values_NF[:, at]
        levels = encoding.categories.get(name)
        names = dict(enumerate(levels, 1)) if levels else {0: "0", 1: "1"}
        if len(names) == 2 and (levels or np.isin(values[~np.isnan(values)], (0, 1)).all()):
            rare = min(reversed(names), key=lambda one: np.count_nonzero(values == one))
            events.append(_Event(f"when {short(name)} is {short(names[rare])}", at, rare))
    return events[:MAX_EVENTS]


def _draw(
    axes: Any,
    sequence: Sequence,
    truth: np.ndarray,
    origin: int,
    curves: dict[str, np.ndarray],
    events: list[_Event],
) -> None:
    ahead = len(forecast := curves.pop("prediction"))
    steps = np.arange(max(origin + 1 - max(3 * ahead, _LEAST_HISTORY), 0), origin + 1 + ahead)
    times = steps + sequence.first
    if sequence.times is not None and sequence.times.dtype.kind != "m":
        dated = sequence.times_at(steps)
        times = times if (dated != dated).any() else sequence.clock.local(dated) if sequence.clock else dated
    truth = truth[steps[0] : steps[-1] + 1]
    axes.plot(times[: len(truth)], truth, ".-", color="0.25", linewidth=1, markersize=2, label="actual")
    axes.plot(times[-ahead:], forecast, ".-", color="C0", linewidth=1.5, markersize=3, label="forecast")
    curves.pop("mean", None)
    if len(curves) > 1:
        low, *_, high = curves
        levels = [re.fullmatch(r"q(0\.\d+)", name) for name in (low, high)]
        label = f"{100 * (float(high[1:]) - float(low[1:])):.4g}% interval" if all(levels) else f"{low} to {high}"
        band = {"color": "C0", "alpha": 0.25, "linewidth": 8 if ahead == 1 else 0, "label": label}
        axes.fill_between(times[-ahead:], curves[low], curves[high], **band)
    for place, (name, feature, value) in enumerate(events):
        at = times[np.flatnonzero(sequence.values[steps[0] : steps[-1] + 1, feature] == value)]
        marks = {"color": f"C{place + 1}", "markersize": 4, "transform": axes.get_xaxis_transform(), "label": name}
        axes.plot(at, np.full(len(at), 0.02 + 0.03 * place), "^", **marks)
    axes.axvline(times[-ahead - 1], color="0.6", linewidth=0.8, linestyle=":")
