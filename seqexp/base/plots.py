"""Render a matplotlib figure as pixels, and shorten the labels on its axes."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def rgb_image(figure: Figure) -> np.ndarray:
    """Draw a figure as [height, width, 3] bytes."""
    return pixels(drawn(figure))


def drawn(figure: Figure) -> Any:
    """A canvas that holds the figure, and on which more can be drawn."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # scripts that the font lacks
        canvas.draw()
    return canvas


def pixels(canvas: Any) -> np.ndarray:
    """A copy of what is on a canvas."""
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def short(name: object) -> str:
    """A user's name, as it fits on an axis."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= 24 else f"{text[:23]}…"
