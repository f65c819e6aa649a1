"""Trials as jobs of submitit, on Slurm or on this machine.

A job that is told to end, for whatever reason, saves a checkpoint and leaves no result. If Slurm keeps it in the queue,
it is waited for. If not, it is `JobLost`, and the sweep submits it again. submitit's own requeueing would exit in the
middle of a step, and by Hydra's defaults never happens at a time limit.
"""

from __future__ import annotations

import io
import logging
import os
import re
import signal
import subprocess
import sys
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import redirect_stderr, suppress
from typing import Any

import psutil

from seqexp.base import interrupts
from seqexp.base.machine import usable_cores
from seqexp.base.messages import log
from seqexp.errors import RunError, UserError
from seqexp.sweeps.hydra_job import HydraJob
from seqexp.sweeps.workers import Workers, call_remotely, pickle_call
from seqexp.tracking.store import Store

_SQUEUE_SECONDS = 10
_MAX_BACKOFF_SECONDS = 300
_QUEUE_IS_FULL = re.compile("(Max|Grp)SubmitJob|Resource temporarily unavailable")
"""sbatch's words for the limits of a user, an account or a QOS, and for the cluster's MaxJobCount."""
_UNNAMED_LIMIT = "job submit limit"
"""It stands for limits on size and time too, unless Slurm has taken another job with the same settings."""
_USERS_SLURM_SETTINGS = re.compile("SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)$|SBATCH_(?!MEM_BIND)")
"""The variables that say where and how to submit, and nothing of the job that is running."""


class JobLost(RunError):
    """A job has left the queue without a result."""


class Queue(Workers):
    """Submits each trial as a job of its own, with the settings of Hydra's launcher."""

    checks_elsewhere = True

    def __init__(self, cluster: str, launcher: Mapping[str, Any], folders: Sequence[str], size: int) -> None:
        import submitit
        from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

        if launcher["nodes"] * launcher["tasks_per_node"] != 1:
            raise UserError("A trial is one task. Leave hydra.launcher.nodes and hydra.launcher.tasks_per_node at 1.")
        parameters = {
            key if key in BaseQueueConf.__annotations__ else f"{cluster}_{key}": value
            for key, value in launcher.items()
            if key not in ("_target_", "submitit_folder", "max_num_timeout")
        }
        try:
            self.executor = submitit.AutoExecutor(launcher["submitit_folder"], cluster)
            self.executor.update_parameters(**parameters)
        except (RuntimeError, ValueError, NameError, AssertionError) as error:
            raise UserError(f"Cannot use hydra/launcher=submitit_{cluster}: {error}") from None
        self.folders = tuple(folders)
        self.size = size
        self.threads = launcher["cpus_per_task"] or 1
        self.jobs: dict[Future[Any], Any] = {}
        self.unsent: deque[tuple[Future[Any], HydraJob]] = deque()
        """The jobs for which the queue has had no room yet."""
        self.backoff = self.next_try = 0.0
        self.has_submitted = self.was_full = False

    @abstractmethod
    def _ended(self) -> list[Any]:
        """Those of the jobs that neither run nor wait any longer."""

    @abstractmethod
    def _cancel(self) -> None:
        """Have the submitted jobs save a checkpoint and end."""

    def count(self) -> int:
        return self.size

    def start(self, job: HydraJob) -> Future[Any]:
        future: Future[Any] = Future()
        self.unsent.append((future, job))
        self._send()
        return future

    def wait(self, futures: Collection[Future[Any]]) -> Collection[Future[Any]]:
        while not any(future.done() for future in futures):
            time.sleep(0.5)
            ended = self._ended()
            for future, job in list(self.jobs.items()):
                if job in ended or job.paths.result_pickle.exists():
                    _set_result(self.jobs.pop(future), future)
                    self.backoff = self.next_try = 0.0
            self._send()
        return [future for future in futures if future.done()]

    def interrupt(self) -> None:
        while self.unsent:
            self.unsent.pop()[0].cancel()
        self._cancel()

    def close(self) -> None:
        self.interrupt()

    def _send(self) -> None:
        """Submit the unsent jobs in order, until the queue is full."""
        from submitit.core.utils import FailedJobError

        while self.unsent and time.monotonic() >= self.next_try:
            future, job = self.unsent[0]
            try:
                # Held, or nobody would know of the job, to cancel it. submitit prints each refusal that it raises.
                with interrupts.held(), redirect_stderr(io.StringIO()):
                    self.jobs[future] = self._submit(job)
                    self.unsent.popleft()
            except FailedJobError as error:
                self._note_refusal(" ".join(str(error).split()))
            else:
                self.has_submitted = True
                queued = self.jobs[future]
                log.info(f"Job {queued.job_id} runs {job.job.trial.name}, with its log in {queued.paths.folder}.")

    def _submit(self, job: HydraJob) -> Any:
        return self.executor.submit(_in_a_job, self.threads, self.folders, pickle_call(job))

    def _note_refusal(self, reason: str) -> None:
        if not (_QUEUE_IS_FULL.search(reason) or (_UNNAMED_LIMIT in reason and self.has_submitted)):
            raise UserError(f"The job was refused: {reason} Check hydra.launcher.") from None
        if not self.was_full:
            log.warning(f"The queue takes no more jobs for now, so the other trials wait for room. {reason}")
        self.was_full = True
        self.backoff = min(max(2 * self.backoff, 1), _MAX_BACKOFF_SECONDS)
        self.next_try = time.monotonic() + self.backoff


class LocalQueue(Queue):
    """hydra/launcher=submitit_local: as many processes as fit this machine's cores."""

    def __init__(self, launcher: Mapping[str, Any], folders: Sequence[str], size: int) -> None:
        slots = max(usable_cores() // (launcher["cpus_per_task"] or 1), 1)
        super().__init__("local", launcher, folders, min(size, slots))

    def _ended(self) -> list[Any]:
        return [job for job in self.jobs.values() if job.done()]

    def _cancel(self) -> None:
        for job in self.jobs.values():
            with suppress(psutil.NoSuchProcess):  # its own `cancel` would leave the trial one second to save
                psutil.Process(int(job.job_id)).terminate()


class SlurmQueue(Queue):
    """hydra/launcher=submitit_slurm. Slurm passes on our environment, and any password in it."""

    def __init__(self, launcher: Mapping[str, Any], folders: Sequence[str], size: int, store: Store) -> None:
        super().__init__("slurm", launcher, folders, min(size, launcher["array_parallelism"]))
        self.last_poll = time.monotonic()
        if store.file:
            log.warning(
                f"SQLite's locks are not safe on most network disks, and jobs on several nodes could damage "
                f"{store.file}. For those, start `mlflow server` and give its address as tracking.uri."
            )

    def _ended(self) -> list[Any]:
        """submitit would ask `sacct`, which needs accounting, and as seldom as every ten minutes."""
        if time.monotonic() - self.last_poll < _SQUEUE_SECONDS:
            return []
        listed = _run_unfiltered("squeue", "--me", "--all", "-h", "-o", "%A")
        self.last_poll = time.monotonic()
        queued = listed.stdout.split()
        return [] if listed.returncode else [job for job in self.jobs.values() if job.job_id not in queued]

    def _cancel(self) -> None:
        if self.jobs:
            _run_unfiltered("scancel", *(job.job_id for job in self.jobs.values()))

    def _submit(self, job: HydraJob) -> Any:
        """From inside a job, without that job's variables, which the trial's `srun` would take for its own."""
        from submitit.helpers import clean_env

        if "SLURM_JOB_ID" not in os.environ:
            return super()._submit(job)
        settings = {name: value for name, value in os.environ.items() if _USERS_SLURM_SETTINGS.match(name)}
        with clean_env(extra_names=["CUDA_VISIBLE_DEVICES"]):
            os.environ.update(settings)
            return super()._submit(job)


def _run_unfiltered(*command: str) -> subprocess.CompletedProcess[str]:
    """Run squeue or scancel without the user's default filters, such as SQUEUE_STATES, which would hide our jobs."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def _set_result(job: Any, future: Future[Any]) -> None:
    from submitit.core.utils import pickle_load

    outcome, result = pickle_load(job.paths.result_pickle) if job.paths.result_pickle.exists() else ("lost", None)
    if outcome == "success":
        future.set_result(result)
    else:
        future.set_exception(JobLost(f"Job {job.job_id} ended before its trial did. Its log is in {job.paths.folder}."))


def _in_a_job(threads: int, folders: Sequence[str], call: bytes) -> str | None:
    from submitit import JobEnvironment

    with suppress(KeyboardInterrupt), interrupts.from_a_scheduler(signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]):
        problem, user_error = call_remotely({}, threads, folders, call, logging.INFO)
        if not interrupts.received():  # the signal may have failed the trial, by ending a process that it had started
            return str(user_error) if user_error else problem
    sys.exit(128 + signal.SIGTERM)
