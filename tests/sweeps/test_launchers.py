"""Hydra's own features: callbacks, --info, the sweeper's params, and a launcher that seqexp has never seen."""

import subprocess
import sys
from types import SimpleNamespace
from typing import ClassVar

import pytest
from hydra._internal.core_plugins.basic_launcher import BasicLauncher
from hydra.core.plugins import Plugins

from tests.sweeps.trials import TINY, heard, listen

SHORT = (*TINY, "trainer.max_steps=3", "trainer.objective=loss")


class Counting(BasicLauncher):
    __module__ = "hydra_plugins.counting"
    batches: ClassVar = []

    def launch(self, job_overrides, initial_job_idx):
        self.batches.append((initial_job_idx, len(job_overrides)))
        return super().launch(job_overrides, initial_job_idx)


@pytest.fixture
def counting(monkeypatch):
    monkeypatch.setitem(sys.modules, Counting.__module__, SimpleNamespace(Counting=Counting))
    Plugins.instance().register(Counting)
    Counting.batches.clear()
    return "hydra.launcher._target_=hydra_plugins.counting.Counting"


def test_callbacks_see_a_failed_run_as_failed_and_the_message_stays_short(workspace):
    said = workspace.refusal("train", *SHORT, "optim.lr=-1", *listen(workspace))
    assert heard(workspace) == ["run_start", "job_start optim.lr=-1", "job_end FAILED", "run_end FAILED"]
    assert said.startswith("error: optim.lr")


@pytest.mark.parametrize("own", [False, True], ids=["basic", "unknown"])
def test_a_grid_from_the_sweepers_params_fires_each_jobs_events(workspace, counting, own):
    params = "+hydra.sweeper.params={optim:{lr:'1e38,0.01'},seed:'1,2'}"
    launcher = [counting] if own else []
    outcome = workspace.train("-m", *SHORT, params, "seed=3", "hydra.job.chdir=true", *listen(workspace), *launcher)
    first, second = ["job_start optim.lr=1e+38", "job_end FAILED"], ["job_start optim.lr=0.01", "job_end COMPLETED"]
    assert heard(workspace) == ["multirun_start", *first, *second, "multirun_end"]
    assert [trial["status"] for trial in outcome.result["trials"]] == ["FAILED", "FINISHED"]
    assert "diverged" in outcome.err and "Error executing" not in outcome.err
    assert {run.data.params["seed"] for run in workspace.runs()} == {"3"} and Counting.batches == (
        [(0, 2)] if own else []
    )
    assert (outcome.folder / "0").is_dir() and (outcome.folder / "1").is_dir()


def test_an_unknown_launcher_runs_a_search_in_batches(workspace, counting):
    search = ("optim.lr=interval(0.001,0.1)", "search.trials=3", "hydra.sweeper.max_batch_size=2")
    trials = workspace.train("-m", *SHORT, *search, counting).result["trials"]
    assert Counting.batches == [(0, 2), (2, 1)]
    rates = {run.info.run_id: float(run.data.params["optim.lr"]) for run in workspace.runs()}
    assert rates == {trial["run_id"]: trial["settings"]["optim.lr"] for trial in trials if trial["score"]}


def test_a_launcher_that_fails_ends_the_sweep_with_its_reason(workspace, counting, monkeypatch):
    monkeypatch.setattr(Counting, "launch", lambda *_, **__: 1 / 0)
    outcome = workspace.train("-m", *SHORT, "seed=0,1", counting, status=1)
    assert "hydra/launcher" in outcome.err and "division by zero" in outcome.err and not workspace.runs()


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("hydra/launcher=submitit_local hydra/sweeper=basic", "hydra/sweeper"),
        ("hydra/launcher=submitit_local hydra.launcher.nodes=2", "hydra.launcher.nodes"),
        ("hydra/launcher=submitit_slurm", "srun"),
        ("hydra.sweeper.max_batch_size=0", "max_batch_size=0"),
        ("--info", "--info"),
    ],
)
def test_mistakes_are_refused_before_any_job(workspace, monkeypatch, keys, named):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", "")  # no Slurm of this machine's is asked
    assert named in workspace.refusal("train", "-m", *SHORT, "seed=0,1", *keys.split())
    assert not workspace.runs() and not list(workspace.folder.rglob("*.pkl"))


@pytest.mark.parametrize(
    ("arguments", "shown"), [("+exp=smoke --info defaults-tree", "exp: smoke"), ("-i +exp=smoke", "SeqexpSweeper")]
)
def test_info_works_wherever_it_is_typed(tmp_path, arguments, shown):
    command = [sys.executable, "-m", "seqexp.train", *arguments.split()]  # Hydra takes over the process's logging
    assert shown in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout


def test_a_cluster_is_refused_a_store_on_the_drivers_disk(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # whatever happens, Ray does not start out here
    pytest.importorskip("hydra_plugins.hydra_ray_launcher")
    ray = ("hydra/launcher=ray", "hydra.launcher.ray.init.address=auto")
    assert "tracking.uri" in workspace.refusal("train", "-m", "+exp=recall", "seed=0,1", *ray)
