"""Run a sweep: check its trials, hand those that are not finished to the workers, and read their results."""

from __future__ import annotations

import itertools
import json
import math
import shlex
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqexp.base import plain_text
from seqexp.base.garbage import only_new_objects
from seqexp.base.messages import log
from seqexp.base.overwriting import places_in, refuse_overwriting
from seqexp.config.defaults import flatten
from seqexp.config.settings import bare_key, format_settings
from seqexp.errors import RunError, SourceFailed, UserError
from seqexp.runs.format import CHECKPOINTS, FORMAT
from seqexp.sweeps import job as jobs
from seqexp.sweeps.composer import Composer
from seqexp.sweeps.grid import Grid
from seqexp.sweeps.hydra_job import HydraJob
from seqexp.sweeps.launchers import start_workers
from seqexp.sweeps.locks import TrialLocks
from seqexp.sweeps.multirun import Multirun
from seqexp.sweeps.queues import JobLost
from seqexp.sweeps.space import USUAL_TRIALS, SearchSettings, Space
from seqexp.sweeps.trial import Trial
from seqexp.sweeps.workers import Workers
from seqexp.tracking.records import DRAWN_TAG, ELAPSED_TAG, TRIAL_TAG, TUNED_TAG, Record, sweep_records
from seqexp.tracking.store import TRAINING_TAG, Store

_TRIES = 3
"""The jobs of a trial that may end at one checkpoint. After them, more would be no use."""
_POLL_SECONDS = 0.5


class Sweep:
    """A grid or a search. Building one checks all that can be seen in the configs, and leaves no run."""

    def __init__(self, multirun: Multirun) -> None:
        self.multirun, self.space = multirun, multirun.space
        self.search = _budgeted(multirun.search, self.space)
        self.grid = Grid.of(self.space, multirun.search.tuned)
        points = list(self.space.samples() if self.search else self.grid.first())
        self.composer = Composer(multirun, points[0])
        self.samples = [self.composer.trial(point) for point in points]
        read = {place for trial in self.samples for place in places_in(flatten(trial.config.values))}
        refuse_overwriting([multirun.output / "result.json"], read)
        if any(multirun.output.resolve() == Path(folder) for folder in multirun.code_folders[1:]):
            raise UserError(
                "hydra.sweep.dir is the --config-dir, whose files the winner's would replace. Choose another."
            )
        self.tracking = self.samples[0].config.tracking
        experiments = {trial.config.choices.get("exp") or trial.config.choices.get("data") for trial in self.samples}
        experiment = experiments.pop() if len(experiments) == 1 else self.tracking.experiment
        given = multirun.name or self.tracking.sweep
        if given == "last":
            raise UserError("tracking.sweep=last: `compare` takes that name for the latest sweep. Choose another.")
        self.name = given or f"{experiment}-{time.strftime('%Y%m%d-%H%M%S')}"
        self.trials: list[Trial] = []
        self.total = self.search.trials if self.search else self.grid.total(_distinct(self.samples))
        """Of a search that has a budget in minutes alone, it is not known."""
        self.records: dict[str, Record] = {}
        """By the trial's key."""
        self.tags: dict[str, str] = {}
        """By the trial's key: the TRIAL_TAG of its earlier run, where that is not the key."""
        self.outdated: frozenset[str] = frozenset()
        """The ids of the earlier runs whose data has since changed."""
        self.running: dict[Future[Any], Trial] = {}
        self.job_numbers = itertools.count()
        self.lost: Counter[tuple[str, str]] = Counter()
        """By the trial's key and its last checkpoint: the jobs that ended there."""
        self.begun = self.exhausted = False

    def run(self) -> None:
        """Run every trial that has not finished, until the grid or the budget ends."""
        try:
            self.multirun.output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot use {error.filename}: {error.strerror}. Choose another hydra.sweep.dir.") from None
        self.store = Store(self.tracking, create=True)
        self.experiment_id = self.store.experiment_id()
        self.locks = TrialLocks(self.store, self.experiment_id, self.name)
        pool = start_workers(self.multirun, self.store, self.total, bool(self.search))
        with closing(self.locks), closing(pool):
            self.pool = pool
            self._look_up()
            waiting = self._resume_search() if self.search else self._add(self.samples) or self._repeats()
            self._note_code()
            if self.composer.kept:
                log.warning(
                    f"The sweep keeps the settings that it began with: {format_settings(self.composer.kept)}. "
                    "To train without them, give tracking.sweep a new name."
                )
            earlier_runs = [self.records[trial.key] for trial in self.trials if trial.key in self.records]
            elapsed = max((float(record.tags.get(ELAPSED_TAG, 0)) for record in earlier_runs), default=0)
            self.clock = time.monotonic() - elapsed
            if not waiting and not self._budget_left():
                self.begun = True
                log.info(f"Sweep {self.name}: every trial has finished already.")
                return
            with suppress(SourceFailed):  # that fails a trial, and not the sweep
                checked = self.samples if self.search else waiting
                choosing = bool(self.search or self.grid.tuned)
                pool.submit(jobs.check, checked, choosing, not pool.checks_elsewhere).result()
            self.begun = True
            self._announce(pool, len(self.trials) - len(waiting))
            try:
                with only_new_objects():  # each trial ends with a collection
                    self._work(pool, waiting)
                    self._work(pool, self._repeats())
            except (KeyboardInterrupt, RunError):
                self._stop(pool)
                raise

    def status(self, trial: Trial) -> str:
        """MLflow's status of the trial's run, or SCHEDULED if it has none."""
        return self.records[trial.key].status if trial.key in self.records else "SCHEDULED"

    def _resume_search(self) -> list[Trial]:
        """Take the trials that were drawn earlier. Returns the ones that have not finished."""
        drawn = {tag: self._drawn_earlier(record) for tag, record in self.records.items() if DRAWN_TAG in record.tags}
        self._drop_outdated([trial for trial in drawn.values() if trial])
        for tag in self.records:
            if trial := drawn.get(tag):
                self.trials.append(trial)
                self.tags[trial.key] = tag
        self.records |= {key: self.records[tag] for key, tag in self.tags.items()}
        return [trial for trial in self.trials if self.status(trial) != "FINISHED"]

    def _drop_outdated(self, trials: Iterable[Trial]) -> None:
        outdated = self.composer.earlier.on_other_data(trials, self.pool) - self.outdated
        if outdated:
            log.info(
                f"{len(outdated)} earlier runs of this sweep had other data. They are kept, and do not count as trials."
            )
            self.outdated |= outdated
            self.records.clear()
            self._look_up()

    def _note_code(self) -> None:
        digests = self._digests()
        if edited := sum(record.parameters.get("code") not in digests for record in self.records.values()):
            log.info(f"{edited} earlier runs of this sweep had other code. They are kept, and do not count as trials.")
        with_code = [trial.key for trial in self.trials if trial.config.code.files]
        known = [self.records[key] for key in with_code if key in self.records]
        if any(record.parameters and "code" not in record.parameters for record in known):
            log.warning(
                "Some earlier trials hold no copy of your code, so they count whether or not it has been edited. "
                "If it has, choose another tracking.sweep."
            )

    def _add(self, trials: Iterable[Trial]) -> list[Trial]:
        """Take those of a grid's trials that are new to this command. Returns the ones that have not finished."""
        known = {trial.key: trial for trial in self.trials}
        new = [trial for trial in trials if known.setdefault(trial.key, trial) is trial]
        self.trials += new
        self._drop_outdated(new)
        for trial in new:
            runs = [record for record in self.composer.earlier.of(trial) if record.id not in self.outdated]
            if runs and trial.key not in self.records:
                self.tags[trial.key] = runs[-1].tags[TRIAL_TAG]
                self.records[trial.key] = runs[-1]
        for record in (self.records[trial.key] for trial in new if trial.key in self.records):
            if self.grid.tuned and TUNED_TAG not in record.tags:  # it ran in a plain grid
                record.run.set_tag(TUNED_TAG, json.dumps(self.grid.tuned))
                record.run.send(wait=True)
        return [trial for trial in new if self.status(trial) != "FINISHED"]

    def _repeats(self) -> list[Trial]:
        ended = [(trial.point, self.records[trial.key]) for trial in self.samples if trial.key in self.records]
        return self._add(map(self.composer.trial, self.grid.repeats(ended)))

    def _work(self, pool: Workers, waiting: list[Trial]) -> None:
        while True:
            while len(self.running) < self._at_once(pool) and (trial := self._next(waiting)):
                log.info(f"{self._label(trial)}: {trial.name}")
                job = HydraJob(self._job(trial), next(self.job_numbers), self.multirun.context)
                self.running[pool.start(job)] = trial
            if not self.running:
                return
            for future in pool.wait(self.running):
                trial = self.running.pop(future)
                lost = future.exception()
                if isinstance(lost, JobLost) and self._may_go_on(trial):
                    log.info(f"{self._label(trial)} is queued again. {lost}")
                    waiting.insert(0, trial)
                else:
                    self._record_outcome(trial, future)
                self.locks.release(trial)

    def _next(self, waiting: list[Trial]) -> Trial | None:
        """Take the first trial that no other command has. With nothing else to do, wait for one of theirs to end."""
        if not waiting and self._budget_left():
            if drawn := self._draw():
                waiting.append(drawn)
            else:
                self.exhausted = True
        for attempt in itertools.count():
            for index, trial in enumerate(waiting):
                if self.locks.acquire(trial):
                    return waiting.pop(index)
            if self.running or not waiting:
                break
            if not attempt:
                log.info(f"Another command is running {self._label(waiting[0]).lower()}. Waiting for its result.")
            time.sleep(_POLL_SECONDS)
        return None

    def _at_once(self, pool: Workers) -> int:
        return min(pool.count(), self.multirun.max_batch_size or pool.count())

    def _may_go_on(self, trial: Trial) -> bool:
        """Whether a trial whose job was lost is worth another."""
        self._look_up(trial.key)
        record = self.records.get(trial.key)
        place = trial.key, max(record.run.names(CHECKPOINTS) if record else (), default="")
        self.lost[place] += 1
        return self.status(trial) != "FINISHED" and self.lost[place] < _TRIES

    def _record_outcome(self, trial: Trial, future: Future[Any]) -> None:
        """Say how the trial ended, and see that the store says the same."""
        death = future.exception()
        interrupted = isinstance(death, KeyboardInterrupt)
        problem = f"Its worker died, perhaps for lack of memory ({type(death).__name__})." if death else future.result()
        if isinstance(death, JobLost):
            problem = f"{_TRIES} jobs ended at the same checkpoint, perhaps for lack of time or memory. {death}"
        self._look_up(trial.key)
        if trial.key not in self.records and not interrupted:
            job = self._job(trial)
            tags = {TRAINING_TAG: str(FORMAT), "sweep": self.name} | job.tags
            self.records[trial.key] = Record(self.store.start(job.config.run_name, tags))
            self.records[trial.key].run.log_parameters(job.config.parameters())
            death = RunError(problem)
        record = self.records.get(trial.key)
        if record is None:
            return
        if self.search:
            record.run.set_tag(ELAPSED_TAG, f"{time.monotonic() - self.clock:.1f}")
        if death and record.status in (("RUNNING",) if interrupted else ("RUNNING", "KILLED")):
            record.run.set_tag("error", problem)
            record.run.set_status("FAILED")
            self._look_up(trial.key)
        record.run.send(wait=True)
        if record.status != "FINISHED":
            log.warning(f"{self._label(trial)} " + ("was interrupted." if interrupted else f"failed: {problem}"))
            return
        score = record.score(record.objective)
        scored = "" if score is None else f": {record.objective} {plain_text.number(score)}"
        log.info(f"{self._label(trial)} {'was pruned' if record.pruned else 'has finished'}{scored}.\n")

    def _stop(self, pool: Workers) -> None:
        if self.running:
            log.warning("Waiting for the running trials to save a checkpoint. Ctrl-C quits at once.")
            pool.interrupt()
            with suppress(KeyboardInterrupt):
                left = set(self.running)
                while left:
                    left -= set(pool.wait(left))
            pool.close()
        with suppress(RunError, KeyboardInterrupt), self.store.client.retry_for(2):
            self._look_up()
            for trial in self.running.values():
                if self.status(trial) == "RUNNING":
                    self.records[trial.key].run.set_status("KILLED")
                    self._look_up(trial.key)
        log.warning(f"To go on with the sweep, give the same command with {shlex.quote(f'tracking.sweep={self.name}')}")

    def _look_up(self, key: str | None = None) -> list[Record]:
        wanted = key and self.tags.get(key, key)
        found = sweep_records(self.store, self.name, wanted, self.experiment_id)
        found = [record for record in found if record.id not in self.outdated]
        self.records.pop(key or "", None)
        keys = {tag: key for key, tag in self.tags.items()}
        for record in found:
            if tag := record.tags.get(TRIAL_TAG):
                self.records[keys.get(tag, tag)] = record
        return found

    def _job(self, trial: Trial) -> jobs.Job:
        tag, folders = self.tags.get(trial.key, trial.key), self.multirun.code_folders
        return jobs.Job(trial, tag, self.name, folders, self.search, self._digests(), self.grid.tuned, self.outdated)

    def _digests(self) -> frozenset[str | None]:
        return frozenset({None, *(trial.config.code.digest for trial in (*self.samples, *self.trials))})

    def _budget_left(self) -> bool:
        if not self.search or self.exhausted:
            return False
        in_time = time.monotonic() - self.clock < 60 * (self.search.minutes or math.inf)
        return not self.trials or (in_time and len(self.trials) < (self.search.trials or math.inf))

    def _draw(self) -> Trial | None:
        from seqexp.sweeps.search import proposals

        assert self.search
        running = {trial.key for trial in self.running.values()}
        history = [
            (trial.point, None if trial.key in running else self.records.get(trial.key)) for trial in self.trials
        ]
        seen = [trial.point for trial in self.trials]
        keys = {trial.key for trial in self.trials}
        for point in proposals(self.space, self.search, history):
            if point not in seen:
                seen.append(point)
                with suppress(UserError):  # each value was checked, but these do not go together
                    trial = self.composer.trial(point)
                    if trial.key not in keys:
                        self._drop_outdated([trial])
                        self.trials.append(trial)
                        return trial
        log.info(f"The search finds no new setting after {len(self.trials)} trials.")
        return None

    def _drawn_earlier(self, record: Record) -> Trial | None:
        """None if the user's code has been edited since."""
        with suppress(ValueError, AttributeError):
            point = json.loads(record.tags[DRAWN_TAG])
            if point.keys() <= self.space.axes.keys() and all(self.space.admits(*item) for item in point.items()):
                trial = self.composer.trial(point)
                if record.parameters.get("code") not in (None, trial.config.code.digest):
                    return None
                is_its_run = any(run.id == record.id for run in self.composer.earlier.of(trial))
                # It may have been killed before it sent its parameters.
                if is_its_run or record.tags[TRIAL_TAG] == trial.key or not record.parameters:
                    return trial
        raise UserError(
            f"Sweep {self.name} began as another search: its run {record.id} does not fit this command. A search may "
            "change its budget and intervals, and gain keys and choices. For more, choose another tracking.sweep."
        )

    def _label(self, trial: Trial) -> str:
        number = [other.key for other in self.trials].index(trial.key) + 1
        return f"Trial {number}" + (f" of {max(self.total, len(self.trials))}" if self.total else "")

    def _announce(self, pool: Workers, finished: int) -> None:
        minutes = self.search and self.search.minutes
        limits = {"trial": self.total, "minute": minutes}
        budget = " or ".join(f"{count:g} {unit}{'' if count == 1 else 's'}" for unit, count in limits.items() if count)
        line = f"Sweep {self.name}: a {'search' if self.search else 'grid'} of {budget}"
        line += f", {finished} finished already" if finished else ""
        log.info(line + (f", {self._at_once(pool)} at a time.\n" if self._at_once(pool) > 1 else ".\n"))


def _budgeted(search: SearchSettings, space: Space) -> SearchSettings | None:
    """None for a grid."""
    if search.tuned:
        if space.has_interval or replace(search, tune=None, space=None) != SearchSettings():
            raise UserError(
                "search.tune tries every listed value, as in optim.lr=0.003,0.01,0.03, so it takes no interval and no "
                "other search key. Or leave it out, and give `compare` the key: tune=optim.lr."
            )
        return None
    seeds = {"seed", "data.seed"} & set(map(bare_key, space.axes))
    search_file = search.space and not seeds  # one that lists seeds is a grid
    if not (search_file or search.trials or search.minutes or space.has_interval):
        if replace(search, tune=None, space=None) != SearchSettings():
            raise UserError(
                "The search keys need a search: give search.trials, an interval(LOW, HIGH) or +search=NAME."
            )
        return None
    if not space.axes:
        raise UserError("A search needs a key to vary, as in 'optim.lr=tag(log, interval(0.001, 0.1))'.")
    for seed in seeds:
        raise UserError(f"A search over {seed} would only pick the luckiest. Fix it, and run the winner with several.")
    return search if search.trials or search.minutes else replace(search, trials=USUAL_TRIALS)


def _distinct(trials: Iterable[Trial]) -> list[Trial]:
    distinct: dict[str, Trial] = {}
    for trial in trials:
        if distinct.setdefault(trial.key, trial) is not trial:
            log.warning(f"Trial {trial.name} is left out: it has the same config as {distinct[trial.key].name}.")
    return list(distinct.values())
