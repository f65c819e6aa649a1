"""`trainer.refit`: train afresh on the training and validation data together, for as long as validation chose."""

from __future__ import annotations

import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from seqexp.base.messages import log
from seqexp.data.batching.options import Contiguous, Even
from seqexp.data.dataset import Dataset, Sequence
from seqexp.experiment.display import TrainingDisplay
from seqexp.experiment.preparation import Prepared, build_loop, first_weights, training_feed
from seqexp.experiment.workers import Workers
from seqexp.training.checkpoint import Arrays
from seqexp.training.progress import Progress


def refitted(
    data: Prepared, precision: str, scan: str, first: Progress, steps: int, workers: Workers | None = None
) -> Arrays:
    """The weights after so many `steps`, from the run's own start and under the schedule of its `first` training."""
    log.info(f"Validation chose {steps:,} steps. Training afresh for as many, with the validation data too.")
    if data.dataset.test and data.task.encoding.horizon and not data.config.source.test:
        log.info("The test steps stay out. For the final forecast, train again with no test (data.test_share=0).")
    limits = {"epochs": sys.maxsize, "max_steps": steps, "max_targets": None}
    limits |= {"validations": 1, "validate_steps": None, "patience": None, "objective": None}
    config = data.config.changed({f"trainer.{key}": value for key, value in limits.items()})
    dataset = replace(data.dataset, train=with_validation(data.dataset), valid=[], test=[], notes=[])
    batching, used = config.batching, data.feed.batching
    if isinstance(used, Contiguous) and not isinstance(used, Even):  # its one sequence may be several now
        batching = batching.as_kind(Even)
    feed = training_feed(config, dataset, data.task, data.architecture, batching)
    workers = workers if workers and workers.fit(feed.batching.size) else None  # short data may fill fewer lanes now
    data = replace(data, dataset=dataset, feed=feed)
    loop = build_loop(config, data, precision, first_weights(config)[1], scan, workers)
    loop.progress = replace(loop.progress, total_steps=first.total_steps, total_targets=first.total_targets)
    with TrainingDisplay(loop) as display, closing(loop.reports()) as reports:
        for report in reports:
            display.show(report)
    return loop.score_now()[1]


def with_validation(dataset: Dataset) -> list[Sequence]:
    """The training sequences, each with the validation steps that continue it, and then the other sequences."""
    joined = list(dataset.train)
    places = {sequence.id: place for place, sequence in enumerate(joined)}
    for later in dataset.valid:
        if later.id in places and later.warmup:
            past = joined[places[later.id]]
            overlap = past.first + len(past) - later.first
            if 0 <= overlap <= later.warmup:
                joined[places[later.id]] = _continued(past, later, overlap)
                continue
        joined.append(later)
    return joined


def _continued(past: Sequence, later: Sequence, overlap: int) -> Sequence:
    joined: dict[str, Any] = {}
    for name in ("values", "labels", "times"):
        rows = getattr(later, name)
        if rows is not None and len(rows) == len(later):
            joined[name] = np.concatenate([getattr(past, name), rows[overlap:]])
    return replace(past, **joined)
