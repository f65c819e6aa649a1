"""Truncated BPTT, as a generator of reports. At each report the run can be saved, and resumed from there."""

from __future__ import annotations

import math
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from seqexp.backend.runtime import tf
from seqexp.base import interrupts
from seqexp.base.messages import log
from seqexp.base.progress import tracked
from seqexp.data.dataset import Dataset
from seqexp.errors import Diverged, RunError, UserError
from seqexp.nn.passes import ModelState, Steps
from seqexp.training.checkpoint import Arrays, Checkpoint
from seqexp.training.feed import Cursor, TrainingBatch, TrainingFeed
from seqexp.training.metrics import Metrics, Objective, Totals, overall, prefixed
from seqexp.training.progress import Progress
from seqexp.training.scoring import Scorer
from seqexp.training.settings import TrainerSettings
from seqexp.training.step import TrainStep, count_targets
from seqexp.training.validation import ValidationSchedule, spread_validations

POINTS, VALIDATIONS = 50, 10
SPEED = "speed/targets_per_second"
HIGHER_IS_BETTER = (SPEED,)


@dataclass(frozen=True)
class Report:
    """What happened since the last report."""

    curves: Metrics = field(default_factory=dict)
    """Points for the curves, at the current step."""
    valid: Metrics = field(default_factory=dict)
    ends_stage: bool = False
    """An epoch is over or, under `trainer.validations`, one of them: time for a line and a checkpoint."""


class Loop:
    """A run's training: the step over the feed's windows, with validation and the best weights so far."""

    def __init__(
        self, step: TrainStep, feed: TrainingFeed, scorer: Scorer, dataset: Dataset, settings: TrainerSettings
    ) -> None:
        self.step, self.feed, self.scorer, self.settings = step, feed, scorer, settings
        self.model = step.model
        self.valid = dataset.valid
        self.before_validation: Callable[[], None] = lambda: None
        """Fills `valid`, where a generator is still giving it."""
        self.objective = Objective.of(scorer.task, self.model.head, settings.objective)
        self.count = feed.count(0)
        """The windows of this epoch, if they are known."""
        if settings.max_targets and not step.optim.total_steps:
            self.progress = Progress(total_targets=settings.max_targets)
        else:
            by_epochs = self.count and self._steps_of(self.count) * settings.epochs
            self.progress = Progress(total_steps=step.optim.total_steps or by_epochs)
        self.cursor: Cursor | None = None
        """The feed's place after the last step. Without one, the epoch is replayed up to there."""
        self.state = self.model.initial_state(feed.batching.size)
        self.best_weights: Arrays = {}
        self.probe = next(scorer.batches(dataset.valid or dataset.train))
        """The steps on which the gates are watched: always the same, so that their curves show learning alone."""
        if settings.objective:
            self.objective.check(scorer.task, self.model.head, self.probe.window)
        self.replay_failed = False
        self._clock: float | None = None

    def reports(self) -> Generator[Report]:
        """Train to the end, with a report after each step, validation and epoch."""
        if self.progress.step == 0:
            self.progress.stages = self._plan_validations()
        yield from self._validate_if_due()  # a checkpoint may lie between a step and its validation
        while not self._finished():
            with closing(self._rest_of_epoch()) as epoch:
                for batches, cursor in self._updates(epoch):
                    yield self._learn(batches, cursor)
                    yield from self._validate_if_due()
                    if self._finished():
                        return
            yield self._end_epoch()

    def last_step(self) -> int | None:
        """Where the limits will end the run, as far as that can be told by now."""
        at, limits = self.progress, self.settings
        ends = [limits.max_steps] if limits.max_steps else []
        if self.count:
            epoch_began = at.step - self._steps_of(at.windows)
            ends.append(epoch_began + self._steps_of(self.count) * (limits.epochs - at.epoch))
        if limits.max_targets and at.targets:
            ends.append(math.ceil(at.step * limits.max_targets / at.targets))
        return min(ends, default=None)

    def _plan_validations(self) -> list[int]:
        """The steps of `trainer.validations`. Between two of them, training takes at least as long as one does."""
        limits, last = self.settings, self.last_step()
        if limits.validate_steps or not limits.validations or not last:
            return []
        if limits.max_targets and self.count:
            windows = targets = 0
            for batch in self.feed.epoch(0):
                windows, targets = windows + 1, targets + count_targets([batch])
                if targets >= limits.max_targets:  # the rest of a large corpus would take long
                    break
            last = min(last, math.ceil(self._steps_of(windows) * limits.max_targets / targets))
        valid_steps = sum(map(len, self.scorer.task.per_lane(self.valid)))
        valid_windows = valid_steps // (self.feed.batching.size * self.scorer.window)
        count = VALIDATIONS if limits.validations == "auto" else limits.validations
        return spread_validations(last, count, least_distance=valid_windows // 2)

    def _steps_of(self, windows: int) -> int:
        return math.ceil(windows / self.settings.accumulate)

    def _finished(self) -> bool:
        at, limits = self.progress, self.settings
        if at.epoch >= limits.epochs or at.stale >= (limits.patience or math.inf):
            return True
        if at.windows == self.count:  # the epoch is closed first
            return False
        return at.step >= (limits.max_steps or math.inf) or at.targets >= (limits.max_targets or math.inf)

    def _rest_of_epoch(self) -> Generator[tuple[TrainingBatch, Cursor]]:
        """Go on from where the run stands. A generator is replayed up to there."""
        at = self.progress
        self.count = self.feed.count(at.epoch)
        if self.cursor:
            yield from self.feed.seek(at.epoch, self.cursor)
            return
        what = "replaying the epoch so far" + (" (replay=false skips this)" if self.feed.stream else "")
        if at.windows:
            log.info(f"{what.capitalize()}: {at.windows:,} windows.")
        with closing(self.feed.seek(at.epoch + at.restarts, Cursor())) as epoch:
            replayed = (batch for batch, _ in tracked(islice(epoch, at.windows), what, at.windows))
            if reduce(_digest, replayed, 0) == at.digest:
                yield from epoch
                return
        self.replay_failed = True
        at.windows = at.digest = 0
        yield from self.feed.seek(at.epoch + at.restarts, Cursor())

    def start_new_sequences(self) -> None:
        """Go on with a new pass over the generator, in place of replaying the one that the run was in."""
        at = self.progress
        at.restarts += 1
        at.windows = at.digest = 0

    def _updates(self, epoch: Iterator[tuple[TrainingBatch, Cursor]]) -> Iterator[tuple[list[TrainingBatch], Cursor]]:
        """The batches of each update, and the cursor after them."""
        while True:
            with interrupts.held(False):
                taken = list(islice(epoch, self.settings.accumulate))
            if not taken:
                return
            yield [batch for batch, _ in taken], taken[-1][1]

    def _learn(self, batches: list[TrainingBatch], cursor: Cursor) -> Report:
        at = self.progress
        began = time.perf_counter()
        targets = count_targets(batches)
        learning_rate = self._learning_rate(targets)
        if at.windows == 0:
            self.state = self._state_before_epoch(batches[0])
        state, sums, norm = self.step(batches, self.state, at.step, learning_rate)
        if not math.isfinite(norm + sums.get("loss", 0.0)):
            raise self.diverged("the loss or its gradient", at.step + 1)
        self.state = state
        self.cursor = None if self.feed.stream else cursor
        at.rate = learning_rate
        at.digest = reduce(_digest, batches, at.digest)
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
        if at.step % point_interval(at.step, self.last_step()):
            return Report()
        curves = self.point()
        at.point_totals = Totals()
        return Report(curves)

    def _state_before_epoch(self, first: TrainingBatch) -> ModelState:
        """A lane that begins in mid-sequence gets what it needs of the earlier steps."""
        state = self.state
        if past := self.feed.past(first.window):
            state = state | self.model.inputs.remembered(Steps.of(past, past.start))
        for lane, batches in self.feed.lead_ins(self.progress.epoch):
            for _, unrolled in self.scorer.passes(batches, gates=False):
                after = unrolled.state
            state = {name: tf.tensor_scatter_nd_update(part, [[lane]], after[name]) for name, part in state.items()}
        return state

    def _learning_rate(self, targets: int) -> float:
        """Under a budget, the schedule is measured in steps of as many targets as this one has."""
        at, optim = self.progress, self.step.optim
        if at.total_targets:
            size = max(targets, 1)
            return optim.rate(at.targets / size, at.epoch, at.plateaus, at.total_targets / size)
        return optim.rate(at.step, at.epoch, at.plateaus, at.total_steps)

    def _validate_if_due(self, ends_epoch: bool = False) -> list[Report]:
        at = self.progress
        schedule = ValidationSchedule.of(at.stages, self.settings.validate_steps)
        if at.step == at.validated_step or not schedule.is_due(at.step, ends_epoch):
            return []
        self.before_validation()
        metrics = self._validate() if self.valid else {}
        at.validated_step = at.step
        shown = overall(metrics) | {name: value for name, value in metrics.items() if name == self.objective.name}
        return [Report(prefixed("valid", shown), metrics, ends_stage=bool(at.stages))]

    def _validate(self) -> Metrics:
        at = self.progress
        metrics, weights = self.score_now()
        if self.objective.is_better(metrics, at.best):
            self.best_weights = weights
            at.best = metrics
            at.best_step = at.step
            at.stale = 0
        else:
            at.stale += 1
            if at.stale % (self.step.optim.patience + 1) == 0:
                at.plateaus += 1
        return metrics

    def _end_epoch(self) -> Report:
        at = self.progress
        if not at.epoch_totals.targets:
            raise RunError(f"Epoch {at.epoch + 1}: {self.feed.nothing_scored()}")
        (report,) = self._validate_if_due(ends_epoch=True) or [Report()]
        at.last_epoch = at.epoch_totals.metrics(self.model.head)
        at.epoch_totals = Totals()
        at.epoch += 1
        at.windows = at.digest = 0
        self.cursor = self._clock = None
        return replace(report, ends_stage=not at.stages)

    def point(self) -> Metrics:
        """The curves' values, for the steps since their last point."""
        totals = self.progress.point_totals
        curves = prefixed("train", overall(totals.metrics(self.model.head))) | self.speed()
        if totals.targets:
            curves["train/learning_rate"] = self.progress.rate
            curves["train/gradient_norm"] = float(totals.sums["norm"] / totals.sums["updates"])
        curves |= prefixed("gates", self.scorer.gate_means(self.probe))
        self._clock = time.perf_counter()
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
        if metrics and self.objective.name not in metrics:  # as bits per byte, where a character is unknown
            raise UserError(f"trainer.objective={self.objective.name}: the validation data has none. Choose another.")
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
        arrays["best"] = self.best_weights
        record: dict[str, Any] = {"progress": self.progress.to_json()}
        if self.cursor:
            arrays["cursor"] = {"ages": self.cursor.ages, "last_inputs": self.cursor.last_inputs}
            arrays["held"] = dict(self.cursor.held)
            record["cursor"] = {"windows": self.cursor.windows, "rng": self.cursor.rng}
        return Checkpoint(arrays, record)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on from a checkpoint."""
        self.model.set_weights(checkpoint.arrays["weights"])
        self.step.set_slots(checkpoint.arrays["slots"])
        self.state = self.model.as_state(checkpoint.arrays["state"])
        self.best_weights = checkpoint.arrays.get("best", {})
        self.progress = Progress.from_json(checkpoint.record["progress"])
        self.count = self.feed.count(self.progress.epoch)
        if "cursor" in checkpoint.record:
            cursor = checkpoint.record["cursor"] | checkpoint.arrays["cursor"]
            self.cursor = Cursor(**cursor, held=checkpoint.arrays.get("held", {}))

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


def point_interval(step: int, last_step: int | None) -> int:
    """The steps between two points of the curves: the round number that gives a run about `POINTS` of them.

    Where the run's end is not known, the interval grows with the steps so far.
    """
    wanted = max((last_step or 4 * step) / POINTS, 1)
    decade = 10 ** int(math.log10(wanted))
    return min((decade * factor for factor in (1, 2, 5, 10)), key=lambda interval: abs(math.log(interval / wanted)))


def _digest(digest: int, batch: TrainingBatch) -> int:
    for array in (batch.window.inputs, batch.window.targets, batch.window.start):
        digest = zlib.crc32(np.ascontiguousarray(array).data, digest)
    return digest
