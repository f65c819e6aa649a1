"""A run is a trial of a sweep only while its data is as it was."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

SMALL = ("model.hidden=4", "trainer.max_steps=2", "tracking.sweep=s")
GENERATOR = """
import numpy as np

def steps(seed):
    yield from np.load("data.npy") + {noise} * np.random.default_rng().normal() + np.random.default_rng(seed).normal()
"""


def write_data(workspace, seed):
    np.save(workspace.folder / "data.npy", np.random.default_rng(seed).normal(size=(20, 20, 1)))


def sweep(workspace, *keys):
    trials = workspace.train("-m", *SMALL, *keys).result["trials"]
    assert {trial["status"] for trial in trials} == {"FINISHED"}
    return [trial["run_id"] for trial in trials]


def groups(workspace):
    return workspace.command("compare", "sweep=s").result["groups"]


@pytest.mark.parametrize("kind", ["grid", "search", "format 1"])
def test_an_edit_makes_new_trials_and_undoing_it_brings_back_the_old(workspace, kind):
    axes = ["optim.lr=interval(0.001,0.1)", "search.trials=2"] if kind == "search" else ["seed=0,1"]
    keys = ("data=npy", "data.train=data.npy", *axes)
    write_data(workspace, 0)
    first = sweep(workspace, *keys)
    if kind == "format 1":
        with closing(sqlite3.connect(workspace.folder / "mlflow.db")) as store, store:
            store.execute("UPDATE tags SET value = substr(run_uuid, 1, 20) WHERE key = 'seqexp.trial'")
    write_data(workspace, 1)
    second = sweep(workspace, *keys)
    assert len({*first, *second}) == 4 and sweep(workspace, *keys) == second
    write_data(workspace, 0)
    assert sweep(workspace, *keys) == first and len(workspace.runs()) == 4
    if kind == "grid":
        found = groups(workspace)
        assert {frozenset(group["runs"]) for group in found} == {frozenset(first), frozenset(second)}
        assert [list(group["settings"]) for group in found] == [["data.checksum"]] * 2


@pytest.mark.parametrize(("noise", "sizes"), [(0, [2, 2]), (1, [2])], ids=["repeatable", "random"])
def test_a_generators_other_data_is_an_edit_unless_it_differs_at_every_call(workspace, noise, sizes):
    workspace.write(f"mine{noise}.py", GENERATOR.format(noise=noise))
    keys = ("data=generator", f"data.train=mine{noise}:steps", f"data.valid=mine{noise}:steps", "seed=0,1")
    for seed in (0, 1):
        write_data(workspace, seed)
        sweep(workspace, *keys)
    assert [len(group["runs"]) for group in groups(workspace)] == sizes
