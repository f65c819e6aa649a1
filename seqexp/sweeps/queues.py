"""Trials as jobs of submitit, on Slurm or on this machine.

A job that is told to end, for whatever reason, saves a checkpoint and leaves no result. If Slurm keeps it in the queue,
it is waited for. If not, it is `JobLost`, and the sweep submits it again. submitit's own requeueing would exit in the
middle of a step, and by Hydra's defaults never happens at a time limit.
"""

from __future__ import annotations

import logging
import signal
import subprocess
import sys
import time
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import psutil

from seqexp.base import interrupts
from seqexp.base.machine import usable_cores
from seqexp.base.messages import log
from seqexp.errors import RunError, UserError
from seqexp.sweeps.hydra_job import HydraJob
from seqexp.sweeps.workers import Workers, call_remotely, packed
from seqexp.tracking.store import Store

_SQUEUE_SECONDS = 10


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
        common, unused = BaseQueueConf.__annotations__, ("_target_", "submitit_folder", "max_num_timeout")
        own = {k if k in common else f"{cluster}_{k}": v for k, v in launcher.items() if k not in unused}
        try:
            self.executor = submitit.AutoExecutor(launcher["submitit_folder"], cluster)
            self.executor.update_parameters(**own)
        except (RuntimeError, ValueError, NameError, AssertionError) as error:
            raise UserError(f"Cannot use hydra/launcher=submitit_{cluster}: {error}") from None
        self.folders, self.size, self.threads = tuple(folders), size, launcher["cpus_per_task"] or 1
        self.jobs: dict[Future[Any], Any] = {}

    @abstractmethod
    def _gone(self) -> list[Any]:
        """Those of the jobs that neither run nor wait any longer."""

    def count(self) -> int:
        return self.size

    def start(self, job: HydraJob) -> Future[Any]:
        from submitit.core.utils import FailedJobError

        future: Future[Any] = Future()
        with interrupts.held():  # or nobody would know of the job, to cancel it
            try:
                self.jobs[future] = self.executor.submit(_in_a_job, self.threads, self.folders, packed(job))
            except FailedJobError as error:
                raise UserError(f"The job was refused: {str(error).strip()} Check hydra.launcher.") from None
        log.info(f"It is job {self.jobs[future].job_id}, with its log in {self.jobs[future].paths.folder}.")
        return future

    def wait(self, futures: Collection[Future[Any]]) -> Collection[Future[Any]]:
        while not (done := [future for future in futures if future.done()]):
            time.sleep(0.5)
            gone = self._gone()
            for future, job in list(self.jobs.items()):
                if job in gone or job.paths.result_pickle.exists():
                    _hand_over(self.jobs.pop(future), future)
        return done

    def close(self) -> None:
        self.interrupt()


class LocalQueue(Queue):
    """hydra/launcher=submitit_local: as many processes as fit this machine's cores."""

    def __init__(self, launcher: Mapping[str, Any], folders: Sequence[str], size: int) -> None:
        room = max(usable_cores() // (launcher["cpus_per_task"] or 1), 1)
        super().__init__("local", launcher, folders, min(size, room))

    def _gone(self) -> list[Any]:
        return [job for job in self.jobs.values() if job.done()]

    def interrupt(self) -> None:
        for job in self.jobs.values():
            with suppress(psutil.NoSuchProcess):  # its own `cancel` would leave the trial one second to save
                psutil.Process(int(job.job_id)).terminate()


class SlurmQueue(Queue):
    """hydra/launcher=submitit_slurm. Slurm passes on our environment, and any password in it."""

    def __init__(self, launcher: Mapping[str, Any], folders: Sequence[str], size: int, store: Store) -> None:
        super().__init__("slurm", launcher, folders, min(size, launcher["array_parallelism"]))
        self.asked = time.monotonic()
        if store.file:
            log.warning(
                f"SQLite's locks are not safe on most network disks, and jobs on several nodes could damage "
                f"{store.file}. For those, start `mlflow server` and give its address as tracking.uri."
            )

    def _gone(self) -> list[Any]:
        """submitit would ask `sacct`, which needs accounting, and as seldom as every ten minutes."""
        if time.monotonic() - self.asked < _SQUEUE_SECONDS:
            return []
        listed = subprocess.run(["squeue", "--me", "--all", "-h", "-o", "%A"], capture_output=True, text=True)
        self.asked = time.monotonic()
        queued = listed.stdout.split()
        return [] if listed.returncode else [job for job in self.jobs.values() if job.job_id not in queued]

    def interrupt(self) -> None:
        if self.jobs:
            subprocess.run(["scancel", *(job.job_id for job in self.jobs.values())], capture_output=True)


def _hand_over(job: Any, future: Future[Any]) -> None:
    from submitit.core.utils import pickle_load

    outcome, result = pickle_load(job.paths.result_pickle) if job.paths.result_pickle.exists() else ("lost", None)
    if outcome == "success":
        future.set_result(result)
    else:
        future.set_exception(JobLost(f"Job {job.job_id} ended before its trial did. Its log is in {job.paths.folder}."))


def _in_a_job(threads: int, folders: Sequence[str], call: bytes) -> str | None:
    from submitit import JobEnvironment

    with suppress(KeyboardInterrupt), interrupts.from_a_scheduler(signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]):
        problem, mistake = call_remotely({}, threads, folders, call, logging.INFO)
        if not interrupts.received():  # the signal may have failed the trial, by ending a process that it had started
            return str(mistake) if mistake else problem
    sys.exit(128 + signal.SIGTERM)
