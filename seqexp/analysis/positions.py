"""A language model's loss by position in the document. Where it stops falling, more context is of no use to it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pandas import DataFrame

from seqexp.data.dataset import Sequence
from seqexp.training.scoring import Scorer

FILE = "position.csv"
_STRETCH_WINDOWS = 8
"""A plain text has no documents, and is read in stretches of so many training windows, each from a fresh state."""
_LONGEST, _MOST_TOKENS = 1 << 14, 1 << 19


def loss_by_position(scorer: Scorer, sequences: list[Sequence]) -> DataFrame | None:
    """The mean `loss` in nats at each `position` from 0, and the `targets` in that mean. None for any other task."""
    documents = scorer.task.documents(sequences, _STRETCH_WINDOWS * scorer.window)
    if not documents:
        return None
    documents = [Sequence(document.id, document.values[: _LONGEST + 1]) for document in documents]
    documents = documents[:: sum(map(len, documents)) // _MOST_TOKENS + 1]
    scorer = replace(scorer, lanes=1, purpose="measuring the loss by position")
    losses, targets = np.zeros(_LONGEST), np.zeros(_LONGEST, int)
    for (window, _), unrolled in scorer.passes(scorer.batches(documents)):
        log_probabilities_TB = scorer.task.table_outputs(scorer.model.outputs(unrolled), window)
        positions = window.position[window.scored]
        np.subtract.at(losses, positions, log_probabilities_TB[window.scored])
        np.add.at(targets, positions, 1)
    (seen,) = targets.nonzero()
    return DataFrame({"position": seen, "loss": losses[seen] / targets[seen], "targets": targets[seen]})
