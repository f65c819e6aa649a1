"""One run: read the loop's reports, log them, keep checkpoints, and close with the test score."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from seqexp.backend import device
from seqexp.backend.process import thread_count
from seqexp.base import interrupts
from seqexp.base.machine import cpu_model
from seqexp.base.messages import log
from seqexp.base.passwords import conceal
from seqexp.config.run_config import Config
from seqexp.errors import Diverged, RunError, SourceFailed, UserError, WorkerLost
from seqexp.experiment.calibration import calibrated
from seqexp.experiment.display import TrainingDisplay, show_metrics
from seqexp.experiment.figures import Figures
from seqexp.experiment.preparation import Prepared, receive
from seqexp.experiment.refit import refitted
from seqexp.experiment.rerun import against
from seqexp.experiment.test_score import limit_reached, score_test
from seqexp.experiment.validation_files import store_validation
from seqexp.experiment.workers import Workers
from seqexp.formats.mlflow_model import write_model
from seqexp.inference.own_series import write_extents
from seqexp.runs.checksums import UNREAD, Checksums
from seqexp.runs.format import BEST, FORMAT, LAST, UNCOMMITTED, Manifest
from seqexp.runs.writing import write_checkpoint, write_description, write_weights
from seqexp.tracking.faults import DiskFull, StoreFailed
from seqexp.tracking.provenance import uncommitted
from seqexp.tracking.records import Record
from seqexp.tracking.run import Run
from seqexp.tracking.store import Store
from seqexp.training.checkpoint import Arrays
from seqexp.training.cluster import Cluster
from seqexp.training.loop import Loop
from seqexp.training.metrics import Metrics, overall, prefixed


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How a run was asked for."""

    overrides: tuple[str, ...] = ()
    code_folders: tuple[str, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    """The splits that are given in memory."""
    prune: Callable[[int, float], bool] | None = None
    """Given the step and the headline metric of each validation: whether to stop, with no test score."""
    own_config: bool = False
    """Resume with the given config, which the caller knows to be the run's. The stored one then needs no trust."""
    cluster: Cluster | None = None
    """That of which this process is the chief."""
    repeats: Record | None = None
    """The run that `rerun` names."""


@dataclass(frozen=True)
class Result:
    """How a run ended: its id, its MLflow status and its final metrics."""

    run_id: str
    status: str
    metrics: Metrics
    error: BaseException | None = None
    """What ended a run that is not FINISHED."""

    def to_json(self) -> dict[str, Any]:
        """The result as `result.json` holds it."""
        return {"run_id": self.run_id, "status": self.status, "metrics": self.metrics}


class Experiment:
    """A run that exists. Signals are held while it works, and let in where the loop waits or evaluates."""

    def __init__(
        self,
        config: Config,
        launch: Launch,
        data: Prepared,
        loop: Loop,
        store: Store,
        run: Run,
        manifest: Manifest,
        precision: str,
        workers: Workers | None,
    ) -> None:
        self.config, self.launch, self.data, self.loop = config, launch, data, loop
        self.store, self.run, self.manifest, self.workers = store, run, manifest, workers
        self.machine = {"cpu": cpu_model(), "threads": thread_count(), "precision": precision, "scan": loop.step.scan}
        self.machine |= {"device": device.current().name, "workers": config.trainer.workers}
        self.kept: list[str] = []
        """The names of the run's checkpoints."""
        self.saved_at = time.monotonic()
        self.figures = Figures(run, loop, config.tracking.figures)
        loop.before_validation = lambda: self._receive("valid")

    def run_to_the_end(self) -> Result:
        """Train, score and store the run. An error is returned in the result."""
        try:
            self._open()
            pruned = self._train()
            self._save()
            with interrupts.held(False):
                metrics, warnings = self._close(pruned)
                self.run.send(wait=True)
            self.run.set_status("FINISHED")
        except BaseException as error:
            return self._stop(error)
        show_metrics(metrics, self.data.task.encoding.targets)
        how = self.store.how_to_see(self.run.record.info.experiment_id)
        log.info(f"Run {self.run.id} has finished. To see it in MLflow: {how}")
        if self.launch.repeats:
            log.info(against(self.launch.repeats, metrics))
        for warning in warnings:  # last, where they are seen
            log.warning(warning)
        return Result(self.run.id, "FINISHED", metrics)

    def no_longer_exact(self, reason: str) -> None:
        """Warn, and tag the run, that it differs from one that never stopped."""
        log.warning(f"The run goes on, but is no longer bit-exact: {reason}.")
        self.run.set_tag("exact", "false")

    def _open(self) -> None:
        run = self.run
        parameters = self.data.architecture.parameters
        write_description(run, self.config, self.manifest)
        write_extents(run, self.config, self.data.task, self.data.dataset.splits)
        run.set_tags(self.machine)
        if not self.kept:
            if patch := uncommitted(file.path for file in self.config.code.files.values() if not file.private):
                run.write_text(UNCOMMITTED, patch)
            run.log_metrics(self._sizes(), 0)
            self._save()
        run.set_status("RUNNING")
        log.info(f"Run {run.id} ({self.config.run_name}): {parameters:,} parameters, {self.data.task.encoding.task}.")

    def _train(self) -> bool:
        """Returns whether the run was pruned."""
        loop = self.loop
        trainer = self.config.trainer
        self.figures.at_the_start()
        with TrainingDisplay(loop) as display, closing(loop.reports()) as reports:
            for report in reports:
                step = loop.progress.step
                self.run.log_metrics(report.curves, step)
                display.show(report)
                if loop.replay_failed:
                    loop.replay_failed = False
                    self.no_longer_exact("the generator did not give the same data again, so the lanes restarted")
                for name, reading in list(self.data.dataset.pending.items()):
                    if reading.whole.done():  # a mistake in the test data should not wait for the end
                        self._receive(name)
                if report.ends_stage:
                    self.figures.after_stage()
                overdue = time.monotonic() - self.saved_at > 60 * trainer.checkpoint_minutes
                if report.ends_stage or overdue or (trainer.checkpoint_steps and step % trainer.checkpoint_steps == 0):
                    self._save()
                self.run.send()
                if report.valid and self.launch.prune and self.launch.prune(step, report.valid[loop.objective.name]):
                    return True
        return False

    def _receive(self, name: str) -> None:
        """Wait for a held-out split, if a generator is still giving it, and store its checksums."""
        dataset, manifest = self.data.dataset, self.manifest
        if name not in dataset.pending:
            return
        with interrupts.held(False):
            receive(self.data, name, for_the_first_time=manifest.checksums.get(name) == UNREAD)
        stored, now = Checksums(manifest.checksums, manifest.index_checksums), Checksums.of(dataset)
        if name in stored.changed_in(now):
            self.no_longer_exact(f"the generator does not give the same {name} data again")
        elif stored.values[name] == UNREAD:
            stored = Checksums(stored.values | {name: now.values[name]}, stored.index | {name: now.index[name]})
            self.manifest = replace(manifest, checksums=stored.values, index_checksums=stored.index)
            write_description(self.run, self.config, self.manifest)
            self.run.set_tags(stored.to_tags())

    def _close(self, pruned: bool) -> tuple[Metrics, list[str]]:
        """Score and store the best weights. Nothing here feeds back into the checkpoint, so the run can be extended."""
        run, loop = self.run, self.loop
        at = loop.progress
        dataset = self.data.dataset
        for name in list(dataset.pending):
            self._receive(name)
        point = loop.point()
        if at.point_totals.sums:
            run.log_metrics(point, at.step)
        best, best_step, weights = self._best()
        write_weights(run, LAST, loop.model.get_weights())
        train = prefixed("train", loop.train_metrics() | {"total_targets": at.targets})
        closing_points = {key: train.get(key, 0) for key in ("train/targets", "train/total_targets")}
        closing_points["speed/training_seconds"] = at.seconds
        budget = self.config.trainer.max_targets
        if budget and at.targets < budget and at.epoch == self.config.trainer.epochs:
            log.warning(
                f"trainer.epochs={at.epoch} ended the run after {at.targets:,} of its trainer.max_targets={budget}. "
                "To spend them all, raise trainer.epochs."
            )
        if best:
            closing_points |= prefixed("best", best | {"step": best_step})
            closing_points["valid/targets"] = closing_points.pop("best/targets")
        with loop.using(weights):
            self.figures.at_the_end()
            if not (pruned or dataset.test):  # before a refit has seen the validation data
                self.figures.show_fit(dataset)
            served = store_validation(run, loop.scorer, dataset)
        validated = weights
        if self.data.refits and best and not pruned:
            weights = refitted(self.data, loop.step.precision, loop.step.scan, at, best_step, self.workers)
            run.set_tag("refit", "true")
        weights = calibrated(loop, self.data.dataset.train, validated, weights)
        write_weights(run, BEST, weights)
        test: Metrics = {}
        warnings: list[str] = []
        with loop.using(weights):
            if dataset.test and not pruned:
                cut_short = limit_reached(self.config.trainer, at) if best and best_step == at.step else None
                test, warnings = score_test(run, loop.scorer, dataset, cut_short)
                self.figures.show_fit(dataset)
            write_model(run, self.config, loop.scorer, dataset, served)
        if pruned:
            run.set_tag("pruned", "true")
        run.log_metrics(closing_points | test, at.step)
        watched = {key: value for key, value in point.items() if not key.startswith("train/")}
        metrics = train | prefixed("valid", best) | test | watched | self._sizes()
        failure = None if pruned else self.data.task.failure(metrics, dataset)
        return metrics, [failure] if failure else warnings

    def _sizes(self) -> Metrics:
        model = self.loop.scorer.model
        return {"model/parameters": model.architecture.parameters, "model/state_size": model.state_size}

    def _best(self) -> tuple[Metrics, int, Arrays]:
        """The best validation's metrics, step and weights. The last step takes part, validated or not."""
        loop = self.loop
        at = loop.progress
        if at.validated_step != at.step or not loop.valid:
            metrics, weights = loop.score_now()
            self.run.log_metrics(prefixed("valid", overall(metrics)), at.step)
            if not metrics or loop.objective.is_better(metrics, at.best):
                return metrics, at.step, weights
        return at.best, at.best_step, loop.best_weights

    def _save(self) -> None:
        checkpoint = self.loop.checkpoint()
        # Points that the store has not taken yet travel in the checkpoint, so that no ending loses them.
        record = checkpoint.record | {"format": FORMAT, "machine": self.machine, "unsent": [*self.run.outbox.points]}
        checkpoint = replace(checkpoint, record=record)
        self.kept = write_checkpoint(self.run, checkpoint, self.loop.progress.step, self.kept)
        self.saved_at = time.monotonic()

    def _stop(self, error: BaseException) -> Result:
        # These come only between two steps. After any other error, the last checkpoint is the one to trust.
        if isinstance(error, KeyboardInterrupt | StoreFailed | SourceFailed | WorkerLost) and not interrupts.insisted():
            try:
                self._save()
            except RunError as unsaved:
                if not isinstance(error, DiskFull):
                    log.warning(str(unsaved))
            except KeyboardInterrupt:
                pass
        result = ended(self.run, error, prefixed("train", self.loop.train_metrics()))
        if self.kept and not isinstance(error, Diverged) and not self.launch.own_config:  # a sweep says how
            trust = " trust=true" if self.config.names_foreign_code() else ""
            command = f"python -m seqexp.train resume={self.run.id}{self.store.override}{trust}"
            log.warning(f"To go on from the last checkpoint: {command}")
        return result


def ended(run: Run, error: BaseException, metrics: Metrics) -> Result:
    """Close a run that an error or an interrupt has stopped."""
    status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
    if status == "FAILED":
        run.set_tag("error", conceal(f"{type(error).__name__}: {error}"))
    if isinstance(error, UserError):  # too late to be a mistake that leaves no run
        error = RunError(str(error))
    run.give_up(status)
    return Result(run.id, status, metrics, error)
