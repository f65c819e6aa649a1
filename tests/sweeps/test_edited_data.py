"""A run is a trial of a sweep only while its data is as it was."""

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


@pytest.mark.parametrize("kind", ["grid", "search"])
def test_an_edit_makes_new_trials_and_undoing_it_brings_back_the_old(workspace, kind):
    axes = ["optim.lr=interval(0.001,0.1)", "search.trials=2"] if kind == "search" else ["seed=0,1"]
    keys = ("data=npy", "data.train=data.npy", *axes)
    write_data(workspace, 0)
    first = sweep(workspace, *keys)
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


def test_other_times_or_ids_are_an_edit_too(workspace):
    def write_table(first_hour, names):
        rows = [f"{name},{first_hour + hour},{hour % 7}" for name in names for hour in range(20)]
        workspace.write("data.csv", "\n".join(["id,hour,y", *rows]))

    keys = ("data=table", "data.train=data.csv", "data.id=id", "data.time=hour", "data.split=time")
    for first_hour, names in [(0, "ab"), (100, "ab"), (0, "ac"), (0, "ab")]:
        write_table(first_hour, names)
        last = sweep(workspace, *keys)
    assert len(workspace.runs()) == len(groups(workspace)) == 3
    write_table(100, "ab")
    assert "data.train" in workspace.refusal("train", f"resume={last[0]}", "trainer.max_steps=3")
