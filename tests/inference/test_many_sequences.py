"""Very many short sequences: the work shows how far it has come, and grows in proportion."""

import cProfile
import pstats

import numpy as np
import pandas as pd
import pytest

COMMANDS = {"evaluate": "data.test", "predict": "input"}


@pytest.fixture(scope="module")
def here(module_workspace):
    for ids in (150, 200, 800, 3200):
        rows = {"id": np.arange(ids).repeat(5), "x": np.random.default_rng(ids).normal(size=5 * ids)}
        pd.DataFrame(rows).to_csv(module_workspace.folder / f"{ids}.csv", index=False)
    keys = ("data=table", "data.train=150.csv", "data.id=id", "model.hidden=4", "batching.size=128")
    module_workspace.train(*keys, "trainer.max_steps=1")
    return module_workspace


@pytest.mark.parametrize(
    ("command", "stages"), [("evaluate", ["running the model"]), ("predict", ["running the model", "making the table"])]
)
def test_long_work_says_how_far_it_has_come_and_short_work_nothing(here, monkeypatch, command, stages):
    keys = ("run=last", f"{COMMANDS[command]}=200.csv")
    monkeypatch.setattr("seqexp.base.progress._LINE_SECONDS", np.inf)
    assert stages[-1] not in here.command(command, *keys).out
    monkeypatch.setattr("seqexp.base.progress._LINE_SECONDS", 0)
    said = here.command(command, *keys).out
    assert all(f"{stage}: 64%" in said and f"{stage}: 100%" in said for stage in stages)  # 128 of 200 is one batch


def test_a_long_pass_of_a_training_says_what_it_is_for(workspace, monkeypatch):
    monkeypatch.setattr("seqexp.base.progress._LINE_SECONDS", 0)
    said = workspace.train("+exp=regimes", "data.sequences=30", "model.hidden=4", "trainer.max_steps=1").out
    stages = [line.partition(":")[0] for line in said.splitlines() if line.endswith(": 100%")]
    assert list(dict.fromkeys(stages)) == ["validating", "recording the gates", "testing"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_further_sequence_costs_the_same_count_of_calls(here, command):
    def calls(ids):
        with cProfile.Profile() as profile:
            here.command(command, "run=last", f"{COMMANDS[command]}={ids}.csv")
        return pstats.Stats(profile).total_calls

    _, few, more, most = map(calls, (200, 200, 800, 3200))  # the first also imports
    assert (most - more) / 2400 < 1.5 * (more - few) / 600
