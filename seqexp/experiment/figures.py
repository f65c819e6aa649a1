"""The figures of a run in training: when each is drawn, and where it is logged."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from PIL import Image

from seqexp.base.plots import rgb_image
from seqexp.data.dataset import Dataset
from seqexp.inference.predictions import ModelPredictor
from seqexp.tracking.run import Run
from seqexp.training.loop import Loop

if TYPE_CHECKING:
    from seqexp.analysis.gate_figure import GateFigure


class Figures:
    """Draws and logs a run's figures, if they are `wanted`."""

    def __init__(self, run: Run, loop: Loop, wanted: bool) -> None:
        self.run, self.loop, self.wanted = run, loop, wanted
        self.drawn_step = 0

    def at_the_start(self) -> None:
        """Draw the gates before any update: MLflow's slider opens on step 0."""
        if self.wanted and self.loop.progress.step == 0:
            self._show_gates()

    def after_stage(self) -> None:
        """Draw the gates. After ten epochs, only once the run has grown by a quarter: 2,000 epochs get 34 figures."""
        at = self.loop.progress
        if self.wanted and (at.epoch <= 10 or at.step >= 1.25 * self.drawn_step):
            self._show_gates()

    def at_the_end(self) -> None:
        """Draw the gates of the last step, unless that is done."""
        if self.wanted and self.drawn_step != self.loop.progress.step:
            self._show_gates()

    def show_fit(self, dataset: Dataset) -> None:
        """Draw the fit on the test split, or else the validation split, or else the training data."""
        if self.wanted:
            split, sequences = dataset.splits.popitem()
            scorer = self.loop.scorer
            if figure := scorer.task.figure(ModelPredictor(scorer), sequences, split):
                self.run.log_image("fit", Image.fromarray(rgb_image(figure)), self.loop.progress.step)

    @cached_property
    def _gate_figure(self) -> GateFigure:
        from seqexp.analysis.gate_figure import GateFigure

        return GateFigure(self.loop.model, self.loop.probe)

    def _show_gates(self) -> None:
        loop = self.loop
        step = loop.progress.step
        image = self._gate_figure.image(loop.scorer.unroll(loop.probe).gates, f"step {step:,}")
        self.run.log_image("gates", image, step, also_as="gates.png")  # the UI's slider hides the latest
        self.drawn_step = step
