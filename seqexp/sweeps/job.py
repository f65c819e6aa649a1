"""What a worker does. It shares the store with the driver, and perhaps nothing else: the rest travels in the job."""

from __future__ import annotations

import gc
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_fixed

from seqexp.base.messages import log
from seqexp.base.passwords import conceal
from seqexp.config.run_config import Config
from seqexp.errors import RunError, UserError, traceback_of
from seqexp.experiment import lifecycle, start
from seqexp.experiment.preparation import first_weights, prepared
from seqexp.runs.format import MANIFEST
from seqexp.sweeps.space import SearchSettings
from seqexp.sweeps.trial import Trial
from seqexp.tracking.claim import claim
from seqexp.tracking.records import DRAWN_TAG, TRIAL_TAG, TUNED_TAG, Record, sweep_records
from seqexp.tracking.store import Store
from seqexp.training.machine import check_memory


@dataclass(frozen=True)
class Job:
    """A trial as it is sent to a worker."""

    trial: Trial
    tag: str
    """The TRIAL_TAG of its run."""
    sweep: str
    code_folders: tuple[str, ...]
    search: SearchSettings | None
    codes: frozenset[str | None] = frozenset({None})
    tuned: tuple[str, ...] = ()
    outdated: frozenset[str] = frozenset()
    """The ids of the sweep's runs whose data has since changed."""

    @property
    def config(self) -> Config:
        """The trial's config, with the names of its run and its sweep."""
        own = self.trial.config
        name = f"{own.tracking.name} {self.trial.name}" if own.tracking.name and self.trial.point else self.trial.name
        return own.changed({"tracking.name": name, "tracking.sweep": self.sweep})

    @property
    def tags(self) -> dict[str, str]:
        """The tags by which the sweep finds the run again."""
        tags = {TRIAL_TAG: self.tag} | ({TUNED_TAG: json.dumps(self.tuned)} if self.tuned else {})
        return tags | ({DRAWN_TAG: json.dumps(self.trial.point)} if self.search else {})


def check(trials: Sequence[Trial], searching: bool, memory: bool) -> None:
    """Raise the mistakes that show only once the data is read. A user's generator is not started for this.

    With `memory`, the trials must fit into that of this machine.
    """
    tasks, headlines = {}, set()
    for trial in trials:
        config = trial.config
        parts = [config.values[key] for key in ("data", "task", "carry", "block", "head", "init_from")]
        limits = config.trainer
        needs_validation = bool(limits.patience or limits.validate_steps or config.optim.schedule == "plateau")
        kind = repr([parts, type(config.batching), needs_validation])
        with blaming(trial.name if trial.point else ""):
            if limits.workers > 1:
                raise UserError(
                    f"trainer.workers={limits.workers} is for a single run. A sweep gains more from trials side by "
                    "side: leave the key out, and use hydra/launcher=joblib or submitit_slurm."
                )
            if config.source.foreign_code():
                config.cell(1)
                continue
            if kind not in tasks:
                with silence(), prepared(config, first_weights(config)[0]) as data:
                    tasks[kind] = data.task
                    if searching and not (data.dataset.valid or "valid" in data.dataset.pending):
                        raise UserError("A search needs validation data, and there is none. Give data.valid.")
            architecture = config.sized(tasks[kind]).architecture(tasks[kind])
            if memory:
                check_memory(architecture, config.batching, config.optim)
            headlines.add(config.trainer.objective or tasks[kind].objective(architecture.head))
    tokenizers = {task.encoding.vocabulary for task in tasks.values() if task.encoding.predicts == "tokens"}
    if searching and len(tokenizers) > 1 and headlines != {"bits_per_byte"}:
        raise UserError("These trials have different tokenizers. Search by trainer.objective=bits_per_byte.")
    if searching and len(headlines) > 1:
        raise UserError(f"A search has one objective, and these trials have {' and '.join(sorted(headlines))}.")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the trial's name in front of any `UserError` raised inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Trial {name}: {error}" if name else str(error)) from None


def run(job: Job) -> str | None:
    """Train the trial, or go on with it. Returns what went wrong, if anything. Only an interruption is raised."""
    try:
        error = _train(job)
    except Exception as early:
        error = early
    finally:
        gc.collect()  # a model and its traced functions refer to each other, and Python cannot see how large they are
    if isinstance(error, KeyboardInterrupt):
        raise error
    if error is None:
        return None
    return conceal(traceback_of(error) + (str(error) if isinstance(error, UserError | RunError) else "")).strip()


def _train(job: Job) -> BaseException | None:
    config, prune = job.config, None
    store = Store(config.tracking, create=True)
    # Looked up here and not by the driver, for Ray runs a job again when its node dies.
    records = sweep_records(store, job.sweep, job.tag, store.experiment_id())
    earlier = next((record for record in reversed(records) if record.id not in job.outdated), None)
    if earlier:
        _wait_until_free(earlier)
        if Record(store.find(earlier.id)).status == "FINISHED":
            return None
        if not earlier.run.fetch(MANIFEST) and earlier.discard_if_empty():
            earlier = None
        else:
            config = config.changed({"resume": earlier.id})
    if job.search and job.search.prune:
        from seqexp.sweeps.search import Pruner

        prune = Pruner(store, job.sweep, job.tag, job.search, config.trainer, job.codes, job.outdated)
    launch = lifecycle.Launch(
        overrides=job.trial.overrides, code_folders=job.code_folders, tags=job.tags, prune=prune, own_config=True
    )
    try:
        result = start.train(config, launch)
    except UserError as error:
        if earlier:
            raise UserError(f"{error} To start the trial anew, delete run {earlier.id} in MLflow.") from None
        raise
    if earlier and not result.error:
        earlier.forget_error()
    return result.error


def _wait_until_free(record: Record) -> None:
    """Another process may be training it. If that was killed on another machine, its heartbeat must first go silent."""

    def warn_once(state: RetryCallState) -> None:
        if state.attempt_number == 1:
            log.warning(f"Run {record.id} is held by another process. Waiting for it to end.")

    for attempt in Retrying(
        retry=retry_if_exception_type(UserError),
        stop=lambda _: record.run.out_of_reach,
        wait=wait_fixed(0.5),
        before_sleep=warn_once,
        reraise=True,
    ):
        with attempt, claim(record.run):
            pass


@contextmanager
def silence() -> Iterator[None]:
    """Each trial gives the data's notes and warnings itself."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before
