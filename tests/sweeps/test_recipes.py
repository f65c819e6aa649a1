"""Each trial that names a target or a horizon gets the forecaster's recipe, and so does the winner's file."""

import numpy as np
import pytest
import yaml

from seqexp.config.composing import compose
from seqexp.sweeps.summary import winner_files

ARRAY = ("data=npy", "data.train=wave.npy")


@pytest.fixture
def unstarted(workspace, monkeypatch):
    """Builds the sweep of some overrides, and trains nothing."""
    np.save(workspace.folder / "wave.npy", np.sin(np.arange(200.0)))
    built = []
    monkeypatch.setattr("seqexp.sweeps.sweeper.Sweep.run", lambda sweep: built.append(sweep))
    monkeypatch.chdir(workspace.folder)

    def build(*overrides):
        workspace.train("-m", *overrides, status=None)
        return built.pop()

    return build


@pytest.mark.parametrize(
    ("overrides", "tasks"),
    [
        ((*ARRAY, "data.target=null,0"), ["auto", "forecast"]),
        ((*ARRAY, "task.horizon=int(interval(1,4))"), ["forecast", "forecast"]),
        ((*ARRAY, "data.target=0", "task=auto,next_step"), ["forecast", "next_step"]),
        (("+exp=regimes", "task=next_step,forecast"), ["next_step", "forecast"]),
    ],
    ids=["grid", "search", "swept task", "preset"],
)
def test_the_recipe_is_chosen_for_each_trial(unstarted, overrides, tasks):
    configs = [trial.config for trial in unstarted(*overrides).samples]
    assert [config.task.name for config in configs] == tasks
    assert [config.values["optim"]["average"] == 0.99 for config in configs] == [task == "forecast" for task in tasks]


@pytest.mark.parametrize(
    "overrides",
    [
        (*ARRAY, "data.target=0", "task=next_step"),
        ("+exp=regimes", "task=forecast"),
        (*ARRAY, "task.horizon=2", "trainer.max_steps=5", "optim.total_steps=3000"),  # by default it follows max_steps
    ],
    ids=["plain", "preset", "unlinked default"],
)
def test_the_winners_file_composes_to_the_trials_config(workspace, unstarted, overrides):
    sweep = unstarted(*overrides, "seed=3")
    config = sweep.samples[0].config
    for name, text in winner_files(sweep.multirun, config, "").items():
        workspace.write(f"won/{name}", text)
    composed = compose("train", ["+exp=winner"], "won").values
    assert composed | {"tracking": None} == config.to_store() | {"tracking": None}


def test_a_forecaster_that_won_trains_again_and_its_schedule_still_follows_its_length(workspace):
    np.save(workspace.folder / "wave.npy", np.sin(np.arange(200.0)))
    small = ("model.hidden=4", "trainer.max_steps=2", "trainer.validations=1", "trainer.refit=false")
    swept = workspace.train("-m", *ARRAY, *small, "task.horizon=2")
    again = workspace.train("--config-dir", swept.folder, "+exp=winner")
    first, second = (workspace.client.get_run(run).data for run in (swept.result["best"]["run_id"], again.run_id))
    assert first.tags["task"] == "forecast" and first.metrics["test/loss"] == second.metrics["test/loss"]
    assert first.params | {"exp": "winner"} == second.params
    assert "optim" not in yaml.safe_load((swept.folder / "exp/winner.yaml").read_text())
