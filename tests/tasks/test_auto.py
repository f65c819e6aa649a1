"""Which task the keys, the head and the data imply, and what the forecaster's recipe yields to."""

import numpy as np
import pytest
import yaml

from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.data import Dataset, Sequence
from seqexp.errors import UserError

TABLE = ["data=table", "data.train=sales.csv"]
WAVES = Dataset([Sequence("0", np.sin(np.arange(200.0))[:, None])])


def config_of(*overrides):
    invocation = compose("train", overrides)
    return Config(invocation.values, invocation.choices)


@pytest.mark.parametrize(
    ("overrides", "task"),
    [
        (TABLE, "auto"),
        ([*TABLE, "data.target=y"], "forecast"),
        ([*TABLE, "task.horizon=1"], "forecast"),
        ([*TABLE, "data.known=[promo]"], "forecast"),
        (["data=npy", "data.target=0"], "forecast"),
        ([*TABLE, "data.target=y", "task=next_step"], "next_step"),
        ([*TABLE, "data.target=y", "head=classes"], "classification"),
        ([*TABLE, "task.season=7"], "auto"),
        (["data=text", "task.horizon=2"], "auto"),
        (["+exp=sensors", "task.horizon=6"], "next_step"),
        (["data=regimes"], "next_step"),
        (["+exp=stream", "task=forecast"], "forecast"),
    ],
)
def test_a_target_or_a_horizon_gives_the_forecaster_unless_something_names_another_task(overrides, task):
    assert config_of(*overrides).task.name == task


def test_naming_the_target_gives_all_that_the_experiment_gives_and_the_command_shows_it(workspace):
    keys = ["data.train=sales.csv", "data.target=y", "task.horizon=24"]
    values = config_of("data=table", *keys).values
    assert values == config_of("+exp=forecast", *keys).values
    assert (values["model"]["hidden"], values["trainer"]["max_steps"], values["batching"]["window"]) == (128, 3000, 24)
    shown = yaml.safe_load(workspace.command("train", "--cfg", "job", "data=table", *keys).out)
    assert all(shown[section] == values[section] for section in ("task", "model", "batching", "trainer"))


def test_an_experiment_of_the_users_wins_over_the_recipe_that_it_implies(workspace):
    body = "defaults: [override /data: table, override /batching: packed]\ndata: {target: y}\nmodel: {hidden: 7}\n"
    workspace.write("mine/exp/own.yaml", f"# @package _global_\n{body}")
    invocation = compose("train", ["+exp=own", "optim.lr=0.5"], str(workspace.folder / "mine"))
    assert (invocation.choices["task"], invocation.choices["batching"]) == ("forecast", "packed")
    assert invocation.values["model"].items() >= {"hidden": 7, "dropout": 0.2}.items()
    assert invocation.values["optim"]["lr"] == 0.5


@pytest.mark.parametrize(
    ("keys", "head", "objective"),
    [
        ([], "QuantilesAndMean", "scaled_pinball"),
        (["head=point"], "Point", "rmse"),
        (["head.loss=mse"], "Point", "rmse"),
    ],
)
def test_the_forecaster_gives_quantiles_unless_another_head_is_chosen_and_the_objective_follows(keys, head, objective):
    config = config_of("data=npy", "task.horizon=2", *keys)
    task = config.task.fitted(WAVES)
    found = config.architecture(task).head
    assert (type(found).__name__, task.objective(found)) == (head, objective)


@pytest.mark.parametrize(
    "keys", [["+exp=stream", "task=forecast"], ["+exp=regimes", "task=forecast", "optim.schedule=plateau"]]
)
def test_the_recipe_does_not_refit_where_that_cannot_be_done(workspace, keys):
    run = workspace.train(*keys, "trainer.max_steps=2", "model.hidden=4")
    assert "test/mase" in run.metrics and "refit" not in workspace.client.get_run(run.run_id).data.tags


def test_a_key_that_the_implied_task_lacks_is_refused():
    with pytest.raises(UserError, match=r"task\.scored"):
        config_of("data=npy", "data.target=f0", "task.scored=last").task.fit(WAVES)
