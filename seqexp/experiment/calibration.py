"""The last change to a run's weights: what its task corrects in them, by the validation data."""

from __future__ import annotations

from dataclasses import replace

from seqexp.data.dataset import Sequence
from seqexp.inference.predictions import ModelPredictor
from seqexp.training.checkpoint import Arrays
from seqexp.training.loop import Loop


def calibrated(loop: Loop, train: list[Sequence], validated: Arrays, final: Arrays) -> Arrays:
    """The `final` weights, corrected as the `validated` ones need. A refit has no errors of its own to go by."""
    scorer = replace(loop.scorer, purpose="calibrating")
    with loop.using(validated):
        changes = scorer.task.calibration(ModelPredictor(scorer), train, loop.valid)
    return final | {name: final[name] + change for name, change in changes.items()}
