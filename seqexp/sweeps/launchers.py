"""Choose the workers for `hydra/launcher`, and run trials through a launcher that has none of ours."""

from __future__ import annotations

from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins

from seqexp.config.components import typed
from seqexp.errors import RunError, UserError
from seqexp.sweeps.hydra_job import HydraJob, problem_of
from seqexp.sweeps.multirun import Multirun
from seqexp.sweeps.queues import LocalQueue, SlurmQueue
from seqexp.sweeps.workers import Cluster, InProcess, Processes, Workers
from seqexp.tracking.store import Store

SEARCH_AT_ONCE = 4
"""Where there is no limit of the workers' own. A search that drew all its trials at once would learn from none."""
GRID_AT_ONCE = 256


def start_workers(multirun: Multirun, store: Store, total: int | None, searching: bool) -> Workers:
    """The workers of the command's launcher, for a sweep of `total` trials."""
    launcher = multirun.launcher
    folders = multirun.code_folders
    at_once = multirun.max_batch_size or (SEARCH_AT_ONCE if searching else GRID_AT_ONCE)
    at_once = min(at_once, total or at_once)
    match launcher["_target_"].rpartition(".")[2]:
        case "BasicLauncher":
            return InProcess()
        case "JoblibLauncher":
            n_jobs = typed(_Joblib, {"n_jobs": launcher["n_jobs"]}, "hydra.launcher").n_jobs
            limits = [limit for limit in (total, multirun.max_batch_size) if limit]
            return Processes(n_jobs, folders, min(limits, default=None))
        case "RayLauncher":
            return Cluster(launcher["ray"]["init"] or {}, launcher["ray"]["remote"] or {}, store, folders)
        case "LocalLauncher" if "submitit_folder" in launcher:
            return LocalQueue(launcher, folders, at_once)
        case "SlurmLauncher" if "submitit_folder" in launcher:
            return SlurmQueue(launcher, folders, at_once, store)
    return Batches(multirun, at_once)


@dataclass(frozen=True)
class _Joblib:
    n_jobs: int

    def __post_init__(self) -> None:
        if not self.n_jobs:
            raise UserError("hydra.launcher.n_jobs=0: give the number of workers, or -1 for one on each core or GPU.")


class Batches(Workers):
    """Any other launcher. Its `launch` takes a batch of jobs, and returns when the last has ended."""

    checks_elsewhere = True

    def __init__(self, multirun: Multirun, size: int) -> None:
        self.multirun = multirun
        self.size = size
        self.batch: dict[Future[Any], HydraJob] = {}

    def count(self) -> int:
        return self.size

    def start(self, job: HydraJob) -> Future[Any]:
        future: Future[Any] = Future()
        self.batch[future] = job
        return future

    def wait(self, futures: Collection[Future[Any]]) -> Collection[Future[Any]]:
        batch, self.batch = self.batch, {}
        jobs = {job.number: job for job in batch.values()}
        if jobs:
            for future, ended in zip(batch, self._launch(jobs), strict=True):
                future.set_result(problem_of(ended))
        return list(futures)

    def _launch(self, jobs: dict[int, HydraJob]) -> Any:
        def task(config: Any) -> None:
            jobs[HydraConfig.get().job.num].task(config)

        try:
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=self.multirun.context, task_function=task, config=self.multirun.master
            )
            return launcher.launch([job.overrides for job in jobs.values()], initial_job_idx=min(jobs))
        except Exception as error:
            raise RunError(f"hydra/launcher has failed: {error}") from error

    def interrupt(self) -> None:
        self.batch.clear()  # what becomes of the jobs that it has is up to the launcher, which has had the signal

    def close(self) -> None:
        """The launcher has ended its own workers."""
