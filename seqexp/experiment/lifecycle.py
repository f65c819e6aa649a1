"""One run: read the loop's reports, log them, keep checkpoints, and close with the test score."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any

from seqexp.base import interrupts
from seqexp.base.machine import cpu_model
from seqexp.base.messages import log
from seqexp.config.run_config import Config
from seqexp.errors import Diverged, RunError, SourceFailed, UserError, WorkerLost
from seqexp.experiment.display import TrainingDisplay, show_metrics
from seqexp.experiment.figures import Figures
from seqexp.experiment.finishing import store_validation
from seqexp.experiment.origin import check_code, command_of, pinned, placed
from seqexp.experiment.preparation import Prepared, build_loop, first_weights, prepared
from seqexp.experiment.refitting import refitted
from seqexp.experiment.repeating import typed_keys
from seqexp.experiment.resuming import (
    check_limits,
    code_differs,
    data_is_the_same,
    explaining_misreads,
    last_checkpoint,
    resumed_config,
    rewind,
)
from seqexp.experiment.verdict import score_test
from seqexp.experiment.workers import cluster_team, team_for
from seqexp.formats.mlflow_model import write_model
from seqexp.nn import device
from seqexp.nn.process import thread_count, wants_determinism
from seqexp.runs.format import BEST, FORMAT, LAST, UNCOMMITTED, Manifest
from seqexp.runs.saved import Saved
from seqexp.runs.writing import write_checkpoint, write_description, write_weights
from seqexp.tracking.claim import claim
from seqexp.tracking.faults import DiskFull, StoreFailed
from seqexp.tracking.provenance import provenance
from seqexp.tracking.records import DIRECTIONS_TAG
from seqexp.tracking.run import Run
from seqexp.tracking.store import TRAINING_TAG, Store
from seqexp.tracking.uncommitted import uncommitted
from seqexp.training.cluster import Cluster
from seqexp.training.loop import Loop
from seqexp.training.machine import choose_precision, choose_scan
from seqexp.training.metrics import Metrics, overall, prefixed
from seqexp.training.team import Team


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
    """That of which this process is the first worker."""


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


def train(config: Config, launch: Launch) -> Result:
    """Train or resume. Raises only while no run exists: after that, the result holds the error."""
    result = None
    try:
        with interrupts.handled(), ExitStack() as stack:
            start = _resume if config.keys.resume else _begin
            team = stack.enter_context(cluster_team(launch.cluster)) if launch.cluster else None
            experiment = start(config, launch, stack, team)
            result = experiment if isinstance(experiment, Result) else experiment.run_to_the_end()
    except KeyboardInterrupt as late:  # it was held back until the run had ended
        if result is None:
            raise
        return replace(result, error=result.error or late)
    return result


def _begin(config: Config, launch: Launch, stack: ExitStack, team: Team | None) -> Experiment | Result:
    config, parent = placed(pinned(config.check()), launch.overrides)
    check_code(config)
    config, team = stack.enter_context(team_for(config, team))
    encoding, weights = first_weights(config)
    tags = {TRAINING_TAG: str(FORMAT), **launch.tags} | parent | provenance(command_of(config, launch.overrides))
    tags |= {name: value for name, value in (("sweep", config.tracking.sweep), ("rerun", config.keys.rerun)) if value}
    try:
        data = stack.enter_context(prepared(config, encoding, launch.data))
    except SourceFailed as error:  # a generator's own error is a failed run, however early it comes
        run = Store(config.tracking, create=True).start(config.run_name, tags)
        run.log_parameters(config.parameters())
        return _ended(run, error, {})
    config = data.config
    store = Store(config.tracking, create=True)
    store.experiment_id()
    precision = choose_precision(config.trainer.precision, data.architecture)
    tags["scan"] = choose_scan(config.trainer.scan, data.architecture)
    loop = build_loop(config, data, precision, weights, tags["scan"], team)
    tags |= {f"data.checksum.{name}": digest for name, digest in data.checksums.items()}
    tags |= {"task": data.encoding.task, "objective": f"valid/{loop.objective.name}"}
    tags |= data.encoding.choices
    tags[DIRECTIONS_TAG] = json.dumps(loop.model.head.higher_is_better)
    stack.enter_context(interrupts.held())
    run = store.start(config.run_name, tags)
    run.log_parameters(config.parameters())
    try:
        stack.enter_context(claim(run))
    except RunError as error:
        return _ended(run, error, {})
    manifest = Manifest(
        encoding=data.encoding.to_json(),
        choices=config.choices,
        checksums=data.checksums,
        code_folders=list(launch.code_folders),
    )
    return Experiment(config, launch, data, loop, store, run, manifest, precision, team)


def _resume(typed: Config, launch: Launch, stack: ExitStack, team: Team | None) -> Experiment | Result:
    store = Store(typed.tracking)
    saved = Saved.of(store.find(typed.keys.resume, "resume"), typed.keys.trust)
    keys = typed_keys(launch.overrides)
    config, run = (typed if launch.own_config else resumed_config(saved, typed, keys)).check(), saved.run
    stack.enter_context(claim(run))
    checkpoint, kept = last_checkpoint(run)
    config, team = stack.enter_context(team_for(config, team))
    try:
        config = config.changed({"model.hidden": saved.config.model.hidden})
        with explaining_misreads(saved):
            data = stack.enter_context(prepared(config, saved.encoding, launch.data, sized=True))
            same_data = data_is_the_same(saved, data)
    except SourceFailed as error:
        if saved.finished:  # it is as whole as it was
            raise
        return _ended(run, error, {})
    before = {"scan": run.record.data.tags.get("scan", "xla")}  # the only one, for a run that has no such tag
    before |= {"workers": 1} | checkpoint.record["machine"] if checkpoint else {}
    precision = choose_precision(config.trainer.precision, data.architecture, before.get("precision"))
    scan = choose_scan(config.trainer.scan, data.architecture, before["scan"])
    loop = build_loop(config, data, precision, {} if checkpoint else first_weights(config)[1], scan, team)
    if checkpoint:
        loop.restore(checkpoint)
    check_limits(saved, config, loop.progress)
    stack.enter_context(interrupts.held())
    rewind(saved, config, checkpoint, kept)
    experiment = Experiment(config, launch, data, loop, store, run, saved.manifest, precision, team)
    experiment.kept = kept
    if not same_data:
        experiment.no_longer_exact("the generator does not give the same data again")
    if code_differs(saved, config):
        experiment.no_longer_exact("its code has been edited")
    if device.current().is_gpu and not wants_determinism():
        experiment.no_longer_exact("TF_DETERMINISTIC_OPS is off")
    for key, now in experiment.machine.items():
        if before.get(key, now) != now:
            experiment.no_longer_exact(
                f"its {'count of ' * (key == 'workers')}{key} was {before[key]} and is now {now}"
            )
    log.info(f"Resuming run {run.id} from step {loop.progress.step:,}.")
    return experiment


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
        team: Team | None,
    ) -> None:
        self.config, self.launch, self.data, self.loop = config, launch, data, loop
        self.store, self.run, self.manifest, self.team = store, run, manifest, team
        self.machine = {"cpu": cpu_model(), "threads": thread_count(), "precision": precision, "scan": loop.step.scan}
        self.machine |= {"device": device.current().name, "workers": config.trainer.workers}
        self.kept: list[str] = []
        self.saved_at = time.monotonic()
        self.figures = Figures(run, loop, config.tracking.figures)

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
        show_metrics(metrics, self.data.encoding.targets)
        how = self.store.how_to_see(self.run.record.info.experiment_id)
        log.info(f"Run {self.run.id} has finished. To see it in MLflow: {how}")
        for warning in warnings:  # last, where they are seen
            log.warning(warning)
        return Result(self.run.id, "FINISHED", metrics)

    def no_longer_exact(self, reason: str) -> None:
        """Warn, and tag the run, that it differs from one that never stopped."""
        log.warning(f"The run goes on, but is no longer bit-exact: {reason}.")
        self.run.set_tag("exact", "false")

    def _open(self) -> None:
        run, parameters = self.run, self.data.architecture.parameters
        write_description(run, self.config, self.manifest)
        for key, value in self.machine.items():
            run.set_tag(key, value)
        if not self.kept:
            if patch := uncommitted(file.path for file in self.config.code.files.values()):
                run.write_text(UNCOMMITTED, patch)
            run.log_metrics({"model/parameters": parameters}, 0)
            self._save()
        run.set_status("RUNNING")
        log.info(f"Run {run.id} ({self.config.run_name}): {parameters:,} parameters, {self.data.encoding.task}.")

    def _train(self) -> bool:
        """Returns whether the run was pruned."""
        loop, limits = self.loop, self.config.trainer
        self.figures.at_the_start()
        with TrainingDisplay(loop) as display, closing(loop.reports()) as reports:
            for report in reports:
                step = loop.progress.step
                self.run.log_metrics(report.curves, step)
                display.show(report)
                if loop.replay_failed:
                    loop.replay_failed = False
                    self.no_longer_exact("the generator did not give the same data again, so the lanes restarted")
                if report.ends_stage:
                    self.figures.after_stage()
                overdue = time.monotonic() - self.saved_at > 60 * limits.checkpoint_minutes
                if report.ends_stage or overdue or (limits.checkpoint_steps and step % limits.checkpoint_steps == 0):
                    self._save()
                self.run.send()
                if report.valid and self.launch.prune and self.launch.prune(step, report.valid[loop.objective.name]):
                    return True
        return False

    def _close(self, pruned: bool) -> tuple[Metrics, list[str]]:
        """Score and store the best weights. Nothing here feeds back into the checkpoint, so the run can be extended."""
        run, loop, at, dataset = self.run, self.loop, self.loop.progress, self.data.dataset
        point = loop.point()
        if at.point_totals.sums:
            run.log_metrics(point, at.step)
        best, best_step, weights = at.best, at.best_step, loop.best_weights
        if at.validated_step != at.step or not loop.valid:
            now, current = loop.score_now()
            run.log_metrics(prefixed("valid", overall(now)), at.step)
            if not now or loop.objective.is_better(now, best):
                best, best_step, weights = now, at.step, current
        write_weights(run, LAST, loop.model.get_weights())
        train = prefixed("train", loop.train_metrics() | {"total_targets": at.targets})
        closing_points = {key: train.get(key, 0) for key in ("train/targets", "train/total_targets")}
        closing_points["speed/training_seconds"] = at.seconds
        if at.epoch == self.config.trainer.epochs and at.targets < (budget := self.config.trainer.max_targets or 0):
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
        if self.config.trainer.refit and best and not (pruned or dataset.stream):
            weights = refitted(self.data, loop.step.precision, loop.step.scan, at, best_step, self.team)
            run.set_tag("refit", "true")
        write_weights(run, BEST, weights)
        test: Metrics = {}
        warnings: list[str] = []
        with loop.using(weights):
            if dataset.test and not pruned:
                test, warnings = score_test(run, loop.scorer, dataset, bool(best) and best_step == at.step)
                self.figures.show_fit(dataset)
            write_model(run, self.config, loop.model, served)
        if pruned:
            run.set_tag("pruned", "true")
        run.log_metrics(closing_points | test, at.step)
        watched = {key: value for key, value in point.items() if not key.startswith("train/")}
        size = {"model/parameters": self.data.architecture.parameters}
        return train | prefixed("valid", best) | test | watched | size, warnings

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
        result = _ended(self.run, error, prefixed("train", self.loop.train_metrics()))
        if self.kept and not isinstance(error, Diverged) and not self.launch.own_config:  # a sweep says how
            trust = " trust=true" if self.config.names_foreign_code() else ""
            command = f"python -m seqexp.train resume={self.run.id}{self.store.override}{trust}"
            log.warning(f"To go on from the last checkpoint: {command}")
        return result


def _ended(run: Run, error: BaseException, metrics: Metrics) -> Result:
    status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
    if status == "FAILED":
        run.set_tag("error", f"{type(error).__name__}: {error}")
    if isinstance(error, UserError):  # too late to be a mistake that leaves no run
        error = RunError(str(error))
    run.give_up(status)
    return Result(run.id, status, metrics, error)
