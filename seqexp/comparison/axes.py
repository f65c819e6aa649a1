"""The scales, limits and ticks of a comparison's figures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator

from seqexp.config.settings import format_value

_LOG_RATIO = 4
"""An axis is logarithmic once its values span this factor."""
_DIVERGED_RATIO = 30
"""A group that is so many times worse than the best does not stretch the axis."""


def score_limit(levels: Sequence[float], sign: int) -> float:
    """The worst score worth showing: twice as bad as the worst group that has not diverged.

    `levels` has a typical score for each group, and `sign` is 1 if lower scores are better.
    """
    costs = sign * np.array(levels)
    best = costs.min()
    if best == 0:  # no score is a multiple of it
        return sign * np.inf
    worst = costs[costs <= best + _DIVERGED_RATIO * abs(best)].max()
    return sign * (worst + max(abs(worst), abs(best)))


def score_axis(axes: Any, scores: np.ndarray, limit: float, sign: int) -> tuple[float, float]:
    """Fit the y axis to the scores within `limit`, and note any others above the plot. Returns its bottom and top."""
    within = sign * scores <= sign * limit
    shown = scores[within]
    log_scale_if_wide(axes.yaxis, shown)
    if not within.all():
        scale = axes.yaxis.get_transform()
        low, high = scale.transform([shown.min(), shown.max()])
        margin = 0.06 * (high - low or abs(high) or 1)
        axes.set_ylim(scale.inverted().transform([low - margin, high + margin]))
        farthest = scores[np.argmax(sign * scores)]
        axes.set_title(f"Axis cut off: values reach {farthest:,.4g}", loc="right", size=8, color="#59636e")
    return axes.get_ylim()


def log_scale_if_wide(axis: Any, values: Any) -> None:
    """Logarithmic where the values span much, with several numbered ticks however few powers of ten that is."""
    low, high = np.min(values), np.max(values)
    if not 0 < _LOG_RATIO * low <= high:
        return
    if high < 20 * low:
        multiples: tuple[float, ...] = (1, 2, 3, 5, 7)
    else:
        multiples = (1, 2, 5) if high < 1000 * low else (1,)
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_locator(LogLocator(subs=multiples, numticks=10))
    axis.set_major_formatter("{x:g}")  # the usual labels are mathtext, which is off
    axis.set_minor_formatter("")


def short_number(value: float, _position: float) -> str:
    """A tick's label, as in 20k."""
    return EngFormatter(sep="")(value) if value >= 1000 else f"{value:g}"


def x_positions(axes: Any, values: Sequence[Any], jitter: bool) -> list[float]:
    """Where the values of a setting go on the x axis: by size, or as a few categories."""
    numeric = all(type(value) in (int, float) for value in values)
    if numeric and len(set(values)) > 6:
        log_scale_if_wide(axes.xaxis, values)
        axes.tick_params(axis="x", labelrotation=35)
        return list(values)
    labels = list(map(format_value, sorted(set(values)))) if numeric else sorted(set(map(format_value, values)))
    short = [label if len(label) <= 28 else f"…{label[-27:]}" for label in labels]
    slanted = {"rotation": 35, "ha": "right"} if max(map(len, short)) * len(short) > 36 else {}
    axes.set_xticks(range(len(labels)), short, **slanted)
    axes.set_xlim(-0.6, len(labels) - 0.4)
    shifts = np.linspace(-0.2, 0.2, len(values)) if jitter else np.zeros(len(values))
    return [labels.index(format_value(value)) + shift for value, shift in zip(values, shifts, strict=True)]
