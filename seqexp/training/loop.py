"""Truncated BPTT, as a generator of reports. At each report the run can be saved, and resumed from there."""

from __future__ import annotations

import math
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice

import numpy as np

from seqexp.base import interrupts
from seqexp.data.dataset import Dataset
from seqexp.errors import Diverged, RunError
from seqexp.nn.passes import Steps
from seqexp.training.checkpoint import Arrays, Checkpoint
from seqexp.training.feed import TrainingBatch, TrainingFeed
from seqexp.training.metrics import Metrics, Objective, Totals, overall, prefixed
from seqexp.training.progress import Progress
from seqexp.training.scoring import Scorer
from seqexp.training.settings import TrainerSettings
from seqexp.training.step import TrainStep, count_targets

POINT_STEPS = 100
SPEED = "speed/targets_per_second"
HIGHER_IS_BETTER = (SPEED,)


@dataclass(frozen=True)
class Report:
    """What happened since the last report."""

    curves: Metrics = field(default_factory=dict)
    """Points for the curves, at the current step."""
    valid: Metrics = field(default_factory=dict)
    ends_stage: bool = False
    """An epoch is over or, under `trainer.validations`, one of their stretches: time for a line and a checkpoint."""


class Loop:
    """A run's training: the step over the feed's windows, with validation and the best weights so far."""

    def __init__(
        self, step: TrainStep, feed: TrainingFeed, scorer: Scorer, dataset: Dataset, settings: TrainerSettings
    ) -> None:
        self.step, self.feed, self.scorer, self.valid, self.settings = step, feed, scorer, dataset.valid, settings
        self.model, self.objective = step.model, Objective.of(scorer.task, step.model.head, settings.objective)
        self.count = feed.count(0)
        """The windows of this epoch, if they are known."""
        if settings.max_targets and not step.optim.total_steps:
            self.progress = Progress(total_targets=settings.max_targets)
        else:
            by_epochs = self.count and self._steps_of(self.count) * settings.epochs
            self.progress = Progress(total_steps=step.optim.total_steps or by_epochs)
        if settings.validations and not settings.validate_steps and (last := self._planned_steps()):
            windows = sum(map(len, scorer.task.per_lane(self.valid))) // (feed.batching.size * scorer.window)
            self.progress.stages = _stages(last, settings.validations, windows // 2)
        self.state = self.model.initial_state(feed.batching.size)
        self.best_weights: Arrays = {}
        self.probe = next(scorer.batches(dataset.valid or dataset.train))
        """The steps on which the gates are watched: always the same, so that their curves show learning alone."""
        if settings.objective:
            self.objective.check(scorer.task, self.model.head, self.probe.window)
        self.replay_failed = False
        self._clock: float | None = None
        self._probed = False

    def reports(self) -> Generator[Report]:
        """Train to the end, with a report after each step, validation and epoch."""
        while not self._finished():
            with closing(self._rest_of_epoch()) as epoch:
                while True:
                    if self._validation_due():
                        yield self._validate()
                    if self._finished():
                        return
                    with interrupts.held(False):
                        batches = list(islice(epoch, self.settings.accumulate))
                    if not batches:
                        break
                    yield self._learn(batches)
            yield self._end_epoch()

    def last_step(self) -> int | None:
        """Where the limits will end the run, as far as that can be told by now."""
        at, limits = self.progress, self.settings
        epoch_began = at.step - self._steps_of(at.windows)
        by_epochs = self.count and epoch_began + self._steps_of(self.count) * (limits.epochs - at.epoch)
        by_targets = limits.max_targets and at.targets and math.ceil(at.step * limits.max_targets / at.targets)
        return min(filter(None, [by_epochs, by_targets, limits.max_steps]), default=None)

    def _planned_steps(self) -> int | None:
        """As `last_step`, before there is any step by which to tell how long a budget lasts."""
        last, budget = self.last_step(), self.settings.max_targets
        if not (last and budget and self.count):
            return last
        an_epoch = sum(count_targets([batch]) for batch in self.feed.epoch(0))
        return min(last, math.ceil(self._steps_of(self.count) * budget / an_epoch))

    def _steps_of(self, windows: int) -> int:
        return -(-windows // self.settings.accumulate)

    def _finished(self) -> bool:
        at, limits = self.progress, self.settings
        spent = at.step >= (limits.max_steps or math.inf) or at.targets >= (limits.max_targets or math.inf)
        spent &= at.windows != self.count  # or the epoch is closed first
        over = spent or at.epoch >= limits.epochs or at.stale >= (limits.patience or math.inf)
        return over and not self._validation_due()

    def _validation_due(self) -> bool:
        at, every = self.progress, self.settings.validate_steps if self.valid else None
        if at.stages:  # a run that is extended goes on at the last distance
            beyond, every = at.step - at.stages[-1], at.stages[-1] - [0, *at.stages][-2]
            due = beyond % every == 0 if beyond > 0 else at.step in at.stages
        else:
            due = bool(every and at.step % every == 0)
        return due and at.step != at.validated_step

    def _rest_of_epoch(self) -> Generator[TrainingBatch]:
        """Replay the epoch up to where the run stands, and go on from there."""
        at = self.progress
        self.count = self.feed.count(at.epoch)
        with closing(self.feed.epoch(at.epoch)) as batches:
            if reduce(_digest, islice(batches, at.windows), 0) == at.digest:
                yield from batches
                return
        self.replay_failed, at.windows, at.digest = True, 0, 0
        yield from self.feed.epoch(at.epoch)

    def _learn(self, batches: list[TrainingBatch]) -> Report:
        at, began, targets = self.progress, time.perf_counter(), count_targets(batches)
        rate = self._rate(targets)
        if not at.windows and (past := self.feed.past(batches[0].window)):
            self.state = self.state | self.model.inputs.remembered(Steps.of(past, past.start))
        state, sums, norm = self.step(batches, self.state, at.step, rate)
        if not math.isfinite(norm + sums.get("loss", 0.0)):
            raise self.diverged("the loss or its gradient", at.step + 1)
        self.state, at.rate, at.digest = state, rate, reduce(_digest, batches, at.digest)
        at.step += 1
        at.windows += len(batches)
        at.targets += targets
        at.epoch_totals.add(sums, targets)
        at.point_totals.add(sums | {"norm": norm, "updates": targets > 0}, targets)
        now = time.perf_counter()
        if not self.step.compiled_now:
            at.seconds += now - (self._clock or began)
            at.timed_targets += targets
        self._clock = now
        if at.step % POINT_STEPS:
            return Report()
        curves, at.point_totals = self.point(), Totals()
        return Report(curves)

    def _rate(self, targets: int) -> float:
        """Under a budget, the schedule is measured in steps of as many targets as this one has."""
        at, size = self.progress, max(targets, 1)
        done, total = (at.targets / size, at.total_targets / size) if at.total_targets else (at.step, at.total_steps)
        return self.step.optim.rate(done, at.epoch, at.plateaus, total)

    def _validate(self) -> Report:
        at = self.progress
        if not self.valid:
            at.validated_step = at.step
            return Report(ends_stage=True)
        metrics, weights = self.score_now()
        at.validated_step = at.step
        if self.objective.is_better(metrics, at.best):
            at.best, at.best_step, at.stale, self.best_weights = metrics, at.step, 0, weights
        else:
            at.stale += 1
            at.plateaus += at.stale % (self.step.optim.patience + 1) == 0
        curves = prefixed("valid", overall(metrics) | {self.objective.name: metrics[self.objective.name]})
        return Report(curves, metrics, ends_stage=bool(at.stages))

    def _end_epoch(self) -> Report:
        at = self.progress
        if not at.epoch_totals.targets:
            raise RunError(f"Epoch {at.epoch + 1}: {self.feed.nothing_scored()}")
        report = self._validate() if self.valid and not (self.settings.validate_steps or at.stages) else Report()
        at.last_epoch, at.epoch_totals = at.epoch_totals.metrics(self.model.head), Totals()
        at.epoch, at.windows, at.digest, self._clock = at.epoch + 1, 0, 0, None
        return Report(report.curves, report.valid, ends_stage=not at.stages)

    def point(self) -> Metrics:
        """The curves' values, for the steps since their last point."""
        totals = self.progress.point_totals
        curves = prefixed("train", overall(totals.metrics(self.model.head))) | self.speed()
        if totals.targets:
            curves["train/learning_rate"] = self.progress.rate
            curves["train/gradient_norm"] = float(totals.sums["norm"] / totals.sums["updates"])
        curves |= prefixed("gates", self.scorer.gate_means(self.probe))
        if not self._probed:  # that may have compiled
            self._probed, self._clock = True, None
        return curves

    def speed(self) -> Metrics:
        """The targets a second so far, without compilation and validation."""
        at = self.progress
        return {SPEED: at.timed_targets / at.seconds} if at.seconds else {}

    def train_metrics(self) -> Metrics:
        """Of the last epoch, or as much of it as ran."""
        return self.progress.epoch_totals.metrics(self.model.head) or self.progress.last_epoch

    def score_now(self) -> tuple[Metrics, Arrays]:
        """The validation metrics of the weights as they are, and those weights. This changes nothing."""
        weights = self.step.weights_to_score()
        self._refuse_not_finite(weights)
        with self.using(weights), interrupts.held(False):
            metrics = replace(self.scorer, purpose="validating").score(self.valid)
        if not all(map(math.isfinite, metrics.values())):
            raise self.diverged(f"the validation {self.objective.name}", self.progress.step)
        self._clock = None
        return metrics, weights

    @contextmanager
    def using(self, weights: Arrays) -> Iterator[None]:
        """Inside, the model has these weights."""
        own = self.model.get_weights()
        try:
            self.model.set_weights(weights)
            yield
        finally:
            with interrupts.held():  # or a checkpoint could get half of each
                self.model.set_weights(own)

    def checkpoint(self) -> Checkpoint:
        """All that the next step depends on."""
        arrays = {
            "weights": self.model.get_weights(),
            "slots": self.step.get_slots(),
            "state": {name: part.numpy() for name, part in self.state.items()},
        }
        for group in arrays.values():
            self._refuse_not_finite(group)
        return Checkpoint(arrays | {"best": self.best_weights}, {"progress": self.progress.to_json()})

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on from a checkpoint."""
        self.model.set_weights(checkpoint.arrays["weights"])
        self.step.set_slots(checkpoint.arrays["slots"])
        self.state = self.model.as_state(checkpoint.arrays["state"])
        self.best_weights = checkpoint.arrays.get("best", {})
        self.progress = Progress.from_json(checkpoint.record["progress"])
        self.count = self.feed.count(self.progress.epoch)

    def diverged(self, what: str, step: int) -> Diverged:
        """The error for a number that is not finite, with what to try."""
        optim = self.step.optim
        return Diverged(
            f"Training diverged at step {step:,}: {what} is not finite. Try a lower optim.lr (it is {optim.lr:g}), "
            f"a lower optim.clip (it is {optim.clip}) or some optim.warmup, and look for huge values in the data."
        )

    def _refuse_not_finite(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise self.diverged(name, self.progress.step)


def _stages(last: int, count: int, least: int) -> list[int]:
    """Up to `count` steps that end at `last`, closer at first, where small data is already learned by heart.

    They are at least `least` apart: so many training steps take about as long as one validation.
    """
    stages = [last]
    for step in (math.ceil(last * (stage / count) ** 2) for stage in range(count - 1, 0, -1)):
        if min(step, stages[0] - step) > max(least - 1, 0):
            stages.insert(0, step)
    return stages


def _digest(digest: int, batch: TrainingBatch) -> int:
    for array in (batch.window.inputs, batch.window.targets, batch.window.start):
        digest = zlib.crc32(np.ascontiguousarray(array).data, digest)
    return digest
