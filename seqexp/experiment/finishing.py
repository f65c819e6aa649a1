"""What a run leaves for those who use it: its test score, activations, the spread of its errors and an MLflow model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from seqexp.base.messages import log
from seqexp.config.run_config import Config
from seqexp.data.baselines import losses, score_baselines
from seqexp.data.carry import Stateful
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.splits import part
from seqexp.formats.mlflow_model import write_model
from seqexp.inference import activations, spread
from seqexp.inference.inputs import standing_alone
from seqexp.tracking.run import Run
from seqexp.training.metrics import Metrics, prefixed

if TYPE_CHECKING:
    from seqexp.training.scoring import Scorer

MOST_BYTES = 1 << 27
_SMALL_WORK = 1e9
_TRAINING_SEQUENCES, _TRAINING_STEPS = 256, 5_000


def score_test(scorer: Scorer, dataset: Dataset, still_improving: bool = False) -> Metrics:
    """The `test/*` metrics, with the baselines' beside them."""
    from seqexp.training.scoring import Scorer

    encoding, metrics = scorer.model.encoding, prefixed("test", scorer.score(dataset.test))
    if encoding.vocabulary and type(scorer.carry) is not Stateful:
        carried = Scorer(scorer.model, Stateful(), scorer.window, scorer.size, scorer.lanes)
        metrics["test/perplexity_stateful"] = carried.score(dataset.test)["perplexity"]
    baselines = score_baselines(dataset.train, dataset.test, encoding)
    for loss in (lost := losses(metrics[f"test/{encoding.headline}"], baselines, encoding.headline)):
        log.warning(loss)
    if lost and still_improving:
        log.warning(
            "Its last validation was its best, so it may need more updates. "
            "Train again with more trainer.epochs, or a smaller batching.size."
        )
    return metrics | prefixed("test/baseline", baselines)


def hand_over(run: Run, config: Config, scorer: Scorer, dataset: Dataset) -> None:
    """`scorer` holds the best weights, which the run has stored. One pass over the validation data serves all."""
    model, encoding = scorer.model, scorer.model.encoding
    errors = spread.Spread(model) if encoding.target_scale else None
    whole = standing_alone(dataset.valid, encoding)
    valid = _evenly(whole, max(MOST_BYTES // activations.Pooled.bytes_a_sequence(model), 1))
    if len(valid) < len(whole):
        log.info(
            f"{activations.FILE} holds {len(valid):,} of the {len(whole):,} validation sequences. "
            "`analyze split=valid` writes them all."
        )
    if valid:
        pooled = activations.Pooled(model, valid)
        for seen in activations.watch(scorer, valid, _known_shape(scorer, dataset.valid)):
            pooled.add(seen)
            if errors:
                errors.add(seen.passed)
        with run.writing(activations.FILE) as file:
            pooled.write(file)
    elif errors:
        sample = _evenly(dataset.train, _TRAINING_SEQUENCES)
        sample = [one if encoding.last_only else part(one, 0, _TRAINING_STEPS) for one in sample]
        for passed in scorer.passes(scorer.batches(sample)):
            errors.add(passed)
    if errors:
        run.write_text(spread.FILE, errors.to_text("valid" if valid else "train"))
    write_model(run, config, encoding)


def _known_shape(scorer: Scorer, valid: list[Sequence]) -> tuple[int, ...] | None:
    """A text was validated in one lane. If it is small, its lines are quicker in that lane than in a new shape."""
    model = scorer.model
    work = sum(map(len, valid)) * len(model.layers) * max(model.cell.size, 64) ** 2
    return next(scorer.batches(valid)).window.valid.shape if model.encoding.vocabulary and work < _SMALL_WORK else None


def _evenly(sequences: list[Sequence], most: int) -> list[Sequence]:
    if len(sequences) <= most:
        return sequences
    return [sequences[index] for index in np.linspace(0, len(sequences) - 1, most).round().astype(int)]
