"""Forecasts with their intervals, behind the history that they were made from and over the truth that followed."""

from __future__ import annotations

from typing import Any

import numpy as np

from seqexp.analysis.rendering import short
from seqexp.data.dataset import Sequence
from seqexp.data.encoding_kinds import ForecastEncoding
from seqexp.inference.predictions import outputs_of
from seqexp.training.scoring import Scorer

MAX_PANELS = 6
_LEAST_STEPS = 48


def forecast_figure(scorer: Scorer, sequences: list[Sequence], origins: list[int], title: str) -> Any:
    """A matplotlib figure of some of the series, taken evenly.

    Each is forecast from its origin and, while the truth goes on, anew after each horizon.
    """
    import matplotlib
    from matplotlib.figure import Figure

    model, encoding = scorer.model, scorer.model.encoding
    assert isinstance(encoding, ForecastEncoding)
    count, horizon = len(encoding.targets), encoding.horizon
    picks = np.linspace(0, len(sequences) * count - 1, min(len(sequences) * count, MAX_PANELS)).astype(int)
    shown = sorted(set((picks // count).tolist()))
    spans = {}
    for at in shown:
        known = np.flatnonzero(~np.isnan(encoding.target_values(sequences[at])).all(axis=1))
        spans[at] = range(origins[at], max(min(known.max(initial=0), origins[at] + _LEAST_STEPS), origins[at] + 1))
    outputs = dict(zip(shown, outputs_of(scorer, [sequences[at] for at in shown], [*spans.values()]), strict=True))
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "date.converter": "concise"}):
        columns = 1 + (len(picks) > 3)
        rows = -(-len(picks) // columns)
        figure = Figure((11, 2.4 * rows + 1.2), layout="constrained", dpi=110)
        for place, (at, target) in enumerate(zip(*np.divmod(picks, count), strict=True)):
            own, axes = outputs[at][::horizon], figure.add_subplot(rows, columns, place + 1)
            curves = {"prediction": model.predict(own)} | model.columns(own)
            curves = {name: values.reshape(-1, count)[:, target] for name, values in curves.items()}
            _draw(axes, sequences[at], encoding.target_values(sequences[at])[:, target], origins[at], curves)
            axes.set_ylabel(short(encoding.targets[target]))
            axes.set_title(short(sequences[at].id) if len(sequences) > 1 else "", loc="left")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        some = f": {len(picks)} of {len(sequences) * count:,} series" * (len(picks) < len(sequences) * count)
        figure.suptitle(f"{title}, {horizon} step{'s' * (horizon > 1)} ahead{some}")
    return figure


def _draw(axes: Any, sequence: Sequence, truth: np.ndarray, origin: int, curves: dict[str, np.ndarray]) -> None:
    ahead = len(forecast := curves.pop("prediction"))
    steps = np.arange(max(origin + 1 - max(3 * ahead, _LEAST_STEPS), 0), origin + 1 + ahead)
    times = steps + sequence.first
    if sequence.times is not None and sequence.times.dtype.kind != "m":
        dated = sequence.times_at(steps)
        times = times if (dated != dated).any() else sequence.clock.local(dated) if sequence.clock else dated
    truth = truth[steps[0] : steps[-1] + 1]
    axes.plot(times[: len(truth)], truth, ".-", color="0.25", linewidth=1, markersize=2, label="actual")
    axes.plot(times[-ahead:], forecast, ".-", color="C0", linewidth=1.5, markersize=3, label="forecast")
    if len(curves) > 1:
        low, *_, high = curves
        band = {"color": "C0", "alpha": 0.25, "linewidth": 8 * (ahead == 1), "label": f"{low} to {high}"}
        axes.fill_between(times[-ahead:], curves[low], curves[high], **band)
    axes.axvline(times[-ahead - 1], color="0.6", linewidth=0.8, linestyle=":")
