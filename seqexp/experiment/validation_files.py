"""What a run leaves for those who use it: the activations and the residual scale of its validation data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from seqexp.base.messages import log
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.splits import part
from seqexp.inference import activations, residuals
from seqexp.tracking.run import Run
from seqexp.training.scoring import Scorer

MOST_BYTES = 1 << 24
"""Every trial of a sweep stores the file. `analyze` writes it whole, for the few runs that are studied."""
_SMALL_WORK = 1e9
_TRAINING_SEQUENCES, _TRAINING_STEPS = 256, 5_000


def store_validation(run: Run, scorer: Scorer, dataset: Dataset) -> list[str]:
    """Store both, of the weights that `scorer` holds, in one pass. Returns the files that a served model needs."""
    scorer = replace(scorer, purpose="recording the gates")
    model, task = scorer.model, scorer.task
    whole = task.examples(dataset.valid)
    valid = _evenly(whole, max(MOST_BYTES // activations.Pooled.bytes_a_sequence(model), 1))
    sample = [] if valid else _evenly(dataset.train, _TRAINING_SEQUENCES)
    if not task.encoding.last_only:
        sample = [part(sequence, 0, _TRAINING_STEPS) for sequence in sample]
    scores = "score" in task.column_types(model.head).actual
    errors = residuals.ResidualScale(scorer, valid or sample) if scores else None
    if len(valid) < len(whole):
        log.info(
            f"{activations.FILE} holds {len(valid):,} of the {len(whole):,} validation sequences. "
            "`analyze split=valid` writes them all."
        )
    if valid:
        pooled = activations.Pooled(scorer, valid)
        shape = None if whole is dataset.valid else _known_shape(scorer, dataset.valid)
        for seen in activations.watch(scorer, valid, shape):
            pooled.add(seen)
            if errors:
                errors.add(seen.window, seen.unrolled)
        with run.writing(activations.FILE) as file:
            pooled.write(file)
    elif errors:
        for batch, unrolled in scorer.passes(scorer.batches(sample), gates=False):
            errors.add(batch.window, unrolled)
    if errors:
        run.write_text(residuals.FILE, errors.to_text("valid" if valid else "train"))
    return [residuals.FILE] if errors else []


def _known_shape(scorer: Scorer, valid: list[Sequence]) -> tuple[int, ...] | None:
    """A text was validated in one lane. If it is small, its lines are quicker in that lane than in a new shape."""
    work = sum(map(len, valid)) * sum(max(cell.size, 64) ** 2 for cell in scorer.model.cells.values())
    return next(scorer.batches(valid)).window.valid.shape if work < _SMALL_WORK else None


def _evenly(sequences: list[Sequence], most: int) -> list[Sequence]:
    if len(sequences) <= most:
        return sequences
    return [sequences[index] for index in np.linspace(0, len(sequences) - 1, most).round().astype(int)]
