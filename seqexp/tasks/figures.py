"""How well a model fits: prediction against truth, or a confusion matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.base.plots import short
from seqexp.data.encoding import Encoding
from seqexp.data.window import Window

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_POINTS = 4_000
MAX_TRACE = 300
MAX_COLUMNS = 4
MAX_CLASSES = 30

Outputs = Iterable[tuple[Window, np.ndarray]]
"""Encoded windows, each with the model's [T,B,outputs]: standardised numbers, or a score for each class."""


def confusion_figure(encoding: Encoding, outputs: Outputs, split: str) -> Figure:
    """The confusion matrix of the commonest classes."""
    with _new_figure() as figure:
        _draw_confusion(figure, encoding, outputs, split)
    return figure


def prediction_figure(encoding: Encoding, outputs: Outputs, split: str, ids: list[str]) -> Figure:
    """Prediction against truth. `ids` name the windows' sequences. Memory does not grow with the count of windows."""
    with _new_figure() as figure:
        _draw_numbers(figure, encoding, outputs, split, ids)
    return figure


@contextmanager
def _new_figure() -> Iterator[Figure]:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):  # a name may hold dollar signs
        yield Figure(layout="constrained", dpi=110)


def _draw_confusion(figure: Any, encoding: Encoding, outputs: Outputs, split: str) -> None:
    pairs: Counter[tuple[int, int]] = Counter()
    for window, scores in outputs:
        guesses = scores[window.scored].argmax(-1)
        pairs.update(zip(window.scored_targets.tolist(), guesses.tolist(), strict=True))
    totals = np.zeros(len(encoding.classes), int)
    for (truth, _), count in pairs.items():
        totals[truth] += count
    shown = np.sort(np.argsort(-totals, kind="stable")[:MAX_CLASSES]).tolist()
    counts = np.array([[pairs[truth, guess] for guess in shown] for truth in shown])
    fractions = counts / np.maximum(totals[shown, None], 1)
    side = min(max(0.4 * len(shown) + 2, 4.5), 12)
    figure.set_size_inches(side + 0.5, side)
    axes = figure.subplots()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)  # a colour bar would double the time to draw
    for row, column in np.argwhere(counts):
        colour = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour, fontsize=8)
    names = [short(encoding.classes[index]) for index in shown]
    axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 3 else 0)
    axes.set_yticks(range(len(names)), names)
    part = f", the {len(shown)} commonest classes" if len(shown) < len(totals) else ""
    title = f"{split}: {totals.sum():,} targets{part}\nshaded by their fraction of the true class"
    axes.set(xlabel="predicted", ylabel="true", title=title)


def _draw_numbers(figure: Any, encoding: Encoding, outputs: Outputs, split: str, ids: list[str]) -> None:
    names = encoding.targets[:MAX_COLUMNS]
    points, trace, followed, total = _sample(encoding, outputs)
    sequence = f"sequence {short(ids[followed])}" if followed is not None else "one sequence"
    traced = len(trace) > 1
    figure.set_size_inches(11 if traced else 4.5, 3.2 * len(names) + 0.4)
    grid = figure.subplots(len(names), 1 + traced, squeeze=False, width_ratios=[1, 2.4][: 1 + traced])
    for column, (name, row) in enumerate(zip(names, grid, strict=True)):
        truth, prediction = points[:, 1, column], points[:, 2, column]
        row[0].scatter(truth, prediction, s=8, alpha=0.8 if len(points) < 300 else 0.3, linewidths=0)
        if np.isfinite(truth).any():
            span = [np.nanmin(truth), np.nanmax(truth)]
            row[0].plot(span, span, color="0.3", linewidth=0.8)
        row[0].set(xlabel=f"true {short(name)}", ylabel=f"predicted {short(name)}")
        if traced:
            row[1].plot(trace[:, 0, 0], trace[:, 1, column], color="0.3", linewidth=1, label="truth")
            row[1].plot(trace[:, 0, 0], trace[:, 2, column], color="C1", linewidth=1, label="prediction")
            row[1].set(xlabel=f"position in {sequence}", ylabel=short(name))
            row[1].legend(loc="upper right")
    title = f"{split}: {len(points):,} of {total:,} targets"
    title += f", {encoding.horizon} steps ahead" if encoding.horizon > 1 else ""
    figure.suptitle(title + (f", the first {len(names)} columns" if len(names) < len(encoding.targets) else ""))


def _sample(encoding: Encoding, outputs: Outputs) -> tuple[np.ndarray, np.ndarray, int | None, int]:
    """Random scored steps, the first ones of one sequence, its number, and the count of all.

    A step is [3,K]: its target's position, the truth and the prediction, in the data's units and at the furthest lead.
    """
    width, rng = len(encoding.targets), np.random.default_rng(0)
    points = trace = np.empty((0, 3, min(width, MAX_COLUMNS)))
    lots, total, followed = np.empty(0), 0, None
    for window, numbers in outputs:
        assert window.targets is not None
        known = window.scored & ~np.isnan(window.targets[..., -width:]).all(-1)
        both = [encoding.target_scale.undo(array[known][:, -width:]) for array in (window.targets, numbers)]
        position = np.broadcast_to(window.position[known][:, None] + encoding.horizon, both[0].shape)
        steps = np.stack([position, *both], axis=1)[..., :MAX_COLUMNS]
        total += len(steps)
        if followed is None and len(steps):
            followed = window.sequence[known][0]
        trace = np.concatenate([trace, steps[window.sequence[known] == followed]])
        trace = trace[np.argsort(trace[:, 0, 0])[:MAX_TRACE]]
        points, lots = np.concatenate([points, steps]), np.concatenate([lots, rng.random(len(steps))])
        if len(lots) > MAX_POINTS:
            kept = np.argpartition(lots, MAX_POINTS)[:MAX_POINTS]
            points, lots = points[kept], lots[kept]
    return points, trace, followed, total
