"""A trial as a job of Hydra's, with a job's number, folder and callbacks, wherever it runs."""

from __future__ import annotations

import io
import os
import pickle
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import Any

from hydra import version
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobRuntime, run_job, setup_globals

from seqexp.base.user_code.finding import find_modules_in
from seqexp.errors import RunError
from seqexp.sweeps import job as jobs


@dataclass(frozen=True)
class HydraJob:
    """Calling it does what a launcher does for a job, and returns what went wrong with the trial, if anything."""

    job: jobs.Job
    number: int
    context: Any
    """Hydra's, which holds the callbacks."""

    @property
    def overrides(self) -> list[str]:
        """The trial's, as a launcher takes them."""
        return list(pickle.loads(self.job.trial.composed).hydra.overrides.task)

    def __call__(self) -> str | None:
        config = pickle.loads(self.job.trial.composed)
        config.hydra.job.id = config.hydra.job.num = self.number
        setup_globals()  # a worker has not been through hydra.main
        version.setbase("1.3")
        JobRuntime().set("name", config.hydra.job.name)
        return problem_of(run_job(self.task, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context))

    def task(self, _: Any) -> None:
        """The job's task function. It trains the config that was checked, and raises so that Hydra sees a failure."""
        if HydraConfig.get().job.chdir:  # paths count from where the command was typed
            os.chdir(self.job.code_folders[0])
        find_modules_in(self.job.code_folders)
        if problem := jobs.run(self.job):
            raise RunError(problem)


def problem_of(ended: JobReturn) -> str | None:
    """Why the job failed, if it did."""
    try:
        with redirect_stderr(io.StringIO()):  # Hydra would list every override there
            return ended.return_value
    except Exception as error:
        return str(error)
