"""The figure that training logs: each gate as a heat map over some steps, beside its distribution."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from seqexp.base.plots import drawn, pixels
from seqexp.data.window import Batch
from seqexp.nn.capture import captured_names
from seqexp.nn.model import Model

STEPS, UNITS, BINS = 56, 48, 24
_ROW, _TOP, _BOTTOM = 0.85, 0.4, 0.95  # inches


class GateFigure:
    """The gates on one `batch`: its first lane's first steps, and the distributions over all its real steps.

    The axes and their labels take most of the time, so they are drawn once for a whole run.
    """

    def __init__(self, model: Model, batch: Batch) -> None:
        window = batch.window
        self.valid = window.valid
        self.steps = min(int(window.valid[:, 0].sum()), STEPS)
        cells = model.cells.items()
        names = [f"{layer}/{gate}" for layer, cell in cells for gate in cell.gate_names or captured_names(cell)]
        height = _TOP + _ROW * len(names) + _BOTTOM
        figure = Figure(figsize=(11, height), dpi=100)
        self.title = figure.text(0.1, 1 - 0.25 / height, "", size=11)
        self.rows = {
            name: _Row(figure, name, 1 - (_TOP + _ROW * row) / height, 0.78 * _ROW / height, batch.resets[: self.steps])
            for row, name in enumerate(names, 1)
        }
        heat = self.rows[names[-1]].heat
        if vocabulary := model.encoding.vocabulary:
            ids = window.inputs[: self.steps, 0].reshape(self.steps, -1)[:, 0]  # a spelling may follow each
            tokens = [token.replace("\n", "¶")[:14] for token in vocabulary.names(ids)]
            rotation = 0 if vocabulary.level == "char" else 90
            heat.set_xticks(range(self.steps), tokens, rotation=rotation, size=8, parse_math=False)
        else:
            heat.set_xticks(range(0, self.steps, 5))
            heat.set_xlabel("step")
        self.canvas = drawn(figure)
        self.empty = self.canvas.copy_from_bbox(figure.bbox)

    def image(self, gates: Mapping[str, Any], when: str) -> np.ndarray:
        """The batch's [T,B,H] gates as an RGB image."""
        self.title.set_text(f"Gates at {when}: up to {UNITS} units over time, and all values")
        self.canvas.restore_region(self.empty)
        artists = [self.title]
        for name, row in self.rows.items():
            values = np.asarray(gates[name])
            artists += row.show(values[: self.steps, 0, :UNITS], values[self.valid])
        for artist in artists:
            self.canvas.figure.draw_artist(artist)
        return pixels(self.canvas)


class _Row:
    def __init__(self, figure: Figure, name: str, bottom: float, height: float, resets_TB: np.ndarray) -> None:
        self.heat = heat = figure.add_axes((0.1, bottom, 0.74, height), xticks=[], yticks=[])
        self.bars = bars = figure.add_axes(
            (0.86, bottom, 0.12, height), xlim=(0, 1), ylim=(0, 1.05), xticks=[], yticks=[]
        )
        heat.set_ylabel(name.replace("/", "\n"), rotation=0, ha="right", va="center", size=9)
        edges = (-0.5, len(resets_TB) - 0.5, 1, 0)
        self.map = heat.imshow([[np.nan]], aspect="auto", interpolation="nearest", extent=edges)
        self.lines = heat.vlines(np.flatnonzero(resets_TB[1:, 0]) + 0.5, 0, 1, "black", linewidth=1)
        self.counts = bars.vlines([], 0, [], linewidth=3.2)
        self.limits = [bars.text(side, -0.03, "", size=7, ha="center", va="top") for side in (0, 1)]

    def show(self, shown_TH: np.ndarray, values: np.ndarray) -> list[Any]:
        """Take the values. Returns what has to be drawn again."""
        high = max(float(np.abs(values).max()), 1.0)
        low, colours = (0.0, "viridis") if values.min() >= 0 else (-high, "RdBu_r")
        self.map.set(data=shown_TH.T, cmap=colours, clim=(low, high))
        # The bars take the heat map's colours, and so serve as its legend.
        counts, edges = np.histogram(values, BINS, (low, high))
        tops = zip((np.arange(BINS) + 0.5) / BINS, counts / counts.max(), strict=True)
        self.counts.set(segments=[[(x, 0), (x, top)] for x, top in tops], color=self.map.to_rgba(edges[1:]))
        for label, limit in zip(self.limits, (low, high), strict=True):
            label.set_text(f"{limit:.3g}")
        return [self.map, self.lines, self.counts, *self.limits, *self.heat.spines.values()]
