"""The figure of reach and context, with the training window marked in each."""

from __future__ import annotations

import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seqexp.analysis.truncation import Truncation
from seqexp.base.plots import rgb_image


def truncation_figure(truncation: Truncation) -> np.ndarray:
    """Draw both curves under the verdict, as an RGB image."""
    figure = Figure(figsize=(11, 4.4), dpi=100, layout="constrained")
    figure.suptitle(textwrap.fill(truncation.verdict(), 130), size=11, parse_math=False)
    reach, context = figure.subplots(1, 2)
    lags, gradients = truncation.reach_columns.values()
    reach.plot(lags, gradients, marker="." if len(lags) < 50 else "")
    reach.set(title="Reach", xlabel="lag: steps back from the target", ylabel="norm of ∂ loss / ∂ state")
    reach.xaxis.set_major_locator(MaxNLocator(integer=True))
    if gradients.any():
        reach.set_yscale("log", nonpositive="mask")
        reach.set_ylim(min(reach.get_ylim()[0], gradients.max() / 100), 2 * gradients.max())  # so flat looks flat
    sizes, scores = truncation.context_columns.values()
    context.plot(sizes, scores, marker="o", markersize=4)
    context.set(title="Context", xlabel="context: the last steps that the model has seen")
    context.set_ylabel(truncation.objective, parse_math=False)
    context.set_xscale("log", base=2)
    context.xaxis.set_major_formatter("{x:,g}")
    for axes in (reach, context):
        axes.axvline(
            truncation.window, color="black", linestyle="--", linewidth=1, label=f"window of {truncation.window:,}"
        )
        axes.grid(alpha=0.3)
        axes.legend()
    return rgb_image(figure)
