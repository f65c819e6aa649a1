"""The figure of the gates that training logs."""

from types import SimpleNamespace

import numpy as np

from seqexp.analysis.gate_figure import GateFigure

PURPLE, YELLOW, BLACK = (68, 1, 84), (253, 231, 36), (0, 0, 0)  # viridis begins and ends with the first two


def test_a_gate_that_opens_at_a_reset_is_dark_before_the_line_and_bright_after_it():
    resets, gate = np.zeros((8, 2), bool), np.zeros((8, 2, 3), np.float32)
    resets[2, 0], gate[2:] = True, 1
    cells = {"layer0": SimpleNamespace(gate_names=("update",))}
    model = SimpleNamespace(cells=cells, encoding=SimpleNamespace(vocabulary=None))
    batch = SimpleNamespace(window=SimpleNamespace(valid=np.ones((8, 2), bool)), resets=resets)
    pixels = np.asarray(GateFigure(model, batch).image({"layer0/update": gate}, "step 0"))

    heat_map, histogram = pixels[80, 110:924], pixels[:, 940:]
    dark, line, bright = (np.flatnonzero((heat_map == colour).all(-1)) for colour in (PURPLE, BLACK, YELLOW))
    assert dark.max() < line.item() < bright.min() and round(len(bright) / len(dark), 1) == 3
    bar_heights = (np.ptp(histogram, axis=-1) > 50).sum(axis=0)  # all else there is grey
    zeros, *_, ones = bar_heights[bar_heights > 0]
    assert round(ones / zeros, 1) == 3
