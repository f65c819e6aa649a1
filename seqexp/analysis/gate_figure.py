"""The figure that training logs: each gate as a heat map over some steps, beside its distribution."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from seqexp.analysis.rendering import rgb_image
from seqexp.data.feed import Batch
from seqexp.nn.model import Model

STEPS, UNITS = 56, 48
_ROW, _TOP, _BOTTOM = 0.85, 0.4, 0.95  # inches


def gate_figure(model: Model, batch: Batch, gates: Mapping[str, Any], title: str) -> np.ndarray:
    """Draw the gates as an RGB image: the first lane's first steps, and the distributions over all real steps."""
    window = batch.window
    steps = min(int(window.valid[:, 0].sum()), STEPS)
    names = [f"{layer}/{gate}" for layer, cell in model.cells.items() for gate in cell.gate_names or cell.state_names]
    height = _TOP + _ROW * len(names) + _BOTTOM
    figure = Figure(figsize=(11, height), dpi=100)
    figure.text(0.1, 1 - 0.25 / height, f"Gates at {title}: up to {UNITS} units over time, and all values", size=11)
    for row, name in enumerate(names):
        values = np.asarray(gates[name])
        everything = values[window.valid].ravel()
        reach = max(float(np.abs(everything).max()), 1.0)
        low, colours = (0.0, "viridis") if everything.min() >= 0 else (-reach, "RdBu_r")
        bottom, tall = 1 - (_TOP + _ROW * (row + 1)) / height, 0.78 * _ROW / height
        heat = figure.add_axes((0.1, bottom, 0.74, tall), xticks=[], yticks=[])
        image = heat.imshow(
            values[:steps, 0, :UNITS].T, colours, aspect="auto", vmin=low, vmax=reach, interpolation="nearest"
        )
        heat.set_ylabel(name.replace("/", "\n"), rotation=0, ha="right", va="center", size=9)
        for step in np.flatnonzero(batch.resets[1:steps, 0]):
            heat.axvline(step + 0.5, color="black", linewidth=1)
        # The bars take the heat map's colours, and so serve as its legend.
        counts, edges = np.histogram(everything, 24, (low, reach))
        bars = figure.add_axes((0.86, bottom, 0.12, tall), xlim=(low, reach), xticks=[low, reach], yticks=[])
        bars.vlines((edges[1:] + edges[:-1]) / 2, 0, counts, image.to_rgba(edges[1:]), linewidth=3.2)
        bars.tick_params(labelsize=7, length=0, pad=1)
    if tokens := [token.replace("\n", "¶")[:14] for token in model.encoding.step_names(window.inputs[:steps, 0])]:
        turn = 90 if model.encoding.unit == "words" else 0
        heat.set_xticks(range(steps), tokens, rotation=turn, size=8, parse_math=False)
    else:
        heat.set_xticks(range(0, steps, 5))
        heat.set_xlabel("step")
    return rgb_image(figure)
