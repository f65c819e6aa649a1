"""The figure that training logs: each gate as a heat map over some steps, beside its distribution.

Pillow draws it. Matplotlib's axes and labels would take as long as a small model's whole training.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from seqexp.data.window import Batch
from seqexp.nn.capture import captured_names
from seqexp.nn.model import Model

STEPS, UNITS, BINS = 56, 48, 24

# In pixels.
_WIDTH, _TOP, _BOTTOM = 1100, 45, 95
_ROW, _PANEL_HEIGHT = 85, 66
_HEAT_LEFT, _HEAT_WIDTH = 110, 814
_BARS_LEFT, _BAR_WIDTH = 950, 5
_BARS_RIGHT = _BARS_LEFT + BINS * _BAR_WIDTH


class GateFigure:
    """The gates on one `batch`: its first lane's first steps, and the distributions over all its real steps."""

    def __init__(self, model: Model, batch: Batch) -> None:
        window = batch.window
        self.valid = window.valid
        self.steps = min(int(window.valid[:, 0].sum()), STEPS)
        self.resets = np.flatnonzero(batch.resets[1 : self.steps, 0]) + 1
        cells = model.cells.items()
        names = [f"{layer}/{gate}" for layer, cell in cells for gate in cell.gate_names or captured_names(cell)]
        self.tops = {name: _TOP + _ROW * row for row, name in enumerate(names)}
        self.empty = Image.new("RGB", (_WIDTH, _TOP + _ROW * len(names) + _BOTTOM), "white")
        for name, top in self.tops.items():
            label = name.replace("/", "\n")
            place = _HEAT_LEFT - 6, top + _PANEL_HEIGHT // 2
            ImageDraw.Draw(self.empty).text(place, label, "black", _font(13), anchor="rm", align="right")
        below = self.tops[names[-1]] + _PANEL_HEIGHT + 5
        if vocabulary := model.encoding.vocabulary:
            ids = window.inputs[: self.steps, 0].reshape(self.steps, -1)[:, 0]  # a spelling may follow each
            for step, token in enumerate(vocabulary.names(ids)):
                text = token.replace("\n", "¶")[:14]
                _label(self.empty, text, self._x(step + 0.5), below, vertical=vocabulary.level != "char")
        else:
            for step in range(0, self.steps, 5):
                _label(self.empty, str(step), self._x(step + 0.5), below)
            _label(self.empty, "step", self._x(self.steps / 2), below + 18)

    def image(self, gates: Mapping[str, Any], when: str) -> Image.Image:
        """Draw the batch's [T,B,H] gates."""
        image = self.empty.copy()
        title = f"Gates at {when}: up to {UNITS} units over time, and all values"
        ImageDraw.Draw(image).text((_HEAT_LEFT, 12), title, "black", _font(15))
        for name, top in self.tops.items():
            gate_TBH = np.asarray(gates[name])
            values = gate_TBH[self.valid]
            high = max(float(np.abs(values).max()), 1.0)
            low, colours = (0.0, _colours("viridis")) if values.min() >= 0 else (-high, _colours("RdBu_r"))
            self._draw_heat_map(image, top, _pick(colours, gate_TBH[: self.steps, 0, :UNITS].T, low, high))
            _draw_histogram(image, top, values, colours, low, high)
        return image

    def _draw_heat_map(self, image: Image.Image, top: int, colours_HT3: np.ndarray) -> None:
        heat_map = Image.fromarray(colours_HT3).resize((_HEAT_WIDTH, _PANEL_HEIGHT), Image.Resampling.NEAREST)
        image.paste(heat_map, (_HEAT_LEFT, top))
        draw, bottom = ImageDraw.Draw(image), top + _PANEL_HEIGHT
        for step in self.resets.tolist():
            draw.line((self._x(step), top, self._x(step), bottom), "black")
        draw.rectangle((_HEAT_LEFT - 1, top - 1, _HEAT_LEFT + _HEAT_WIDTH, bottom), outline="black")

    def _x(self, step: float) -> int:
        return _HEAT_LEFT + int(_HEAT_WIDTH * step / self.steps)


def _draw_histogram(
    image: Image.Image, top: int, values: np.ndarray, colours: np.ndarray, low: float, high: float
) -> None:
    """The bars take the heat map's colours, and so serve as its legend."""
    draw, bottom = ImageDraw.Draw(image), top + _PANEL_HEIGHT
    counts, edges = np.histogram(values, BINS, (low, high))
    heights = np.ceil(counts / counts.max() * (_PANEL_HEIGHT - 3))
    for index, colour in enumerate(_pick(colours, (edges[:-1] + edges[1:]) / 2, low, high).tolist()):
        left = _BARS_LEFT + index * _BAR_WIDTH
        draw.rectangle((left, bottom - int(heights[index]), left + _BAR_WIDTH - 2, bottom), tuple(colour))
    draw.rectangle((_BARS_LEFT - 1, top - 1, _BARS_RIGHT, bottom), outline="black")
    _label(image, f"{low:.3g}", _BARS_LEFT, bottom + 2)
    _label(image, f"{high:.3g}", _BARS_RIGHT, bottom + 2)


def _pick(colours: np.ndarray, values: np.ndarray, low: float, high: float) -> np.ndarray:
    """The colour of each value, on a scale from `low` to `high`."""
    indices = ((values - low) / (high - low) * len(colours)).astype(int)
    return colours[indices.clip(0, len(colours) - 1)]


def _label(image: Image.Image, text: str, centre: int, top: int, vertical: bool = False) -> None:
    mask = _rendered(text)
    if vertical:
        mask = mask.transpose(Image.Transpose.ROTATE_90)
    image.paste("black", (centre - mask.width // 2, top), mask)


@lru_cache(256)
def _rendered(text: str) -> Image.Image:
    font = _font(11)
    mask = Image.new("L", (int(font.getlength(text)) + 1, sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((0, 0), text, "white", font)
    return mask


@cache
def _colours(name: str) -> np.ndarray:
    """[256,3] bytes."""
    return matplotlib.colormaps[name](np.arange(256), bytes=True)[:, :3]


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
