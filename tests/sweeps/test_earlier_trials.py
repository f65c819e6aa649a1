"""A sweep that goes on knows its trials, and keeps the settings that it began with."""

import json
import shutil

import pytest

from seqexp.config.defaults import CONF
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store
from tests.runs.test_formats import FIXTURES, restore
from tests.sweeps.trials import TINY


def restore_sweep(workspace, version, name, files=True):
    """Put a release's sweep into the workspace's store. Returns its command, and its runs' ids."""
    folder = FIXTURES / f"format_{version}"
    shutil.copy(folder / "table.csv", workspace.folder)

    def here(path):
        return path.read_text().replace("./table.csv", str(workspace.folder / "table.csv"))

    sweep, ids = json.loads(here(folder / name / "sweep.json")), []
    for number, trial in enumerate(sweep["trials"]):
        run = Store(TrackingSettings(uri=workspace.uri)).start(name, trial["tags"])
        run.log_parameters(trial["parameters"])
        run.log_metrics(trial["metrics"], 4)
        for file in ("config.yaml", "run.json") if files else ():
            run.write_text(file, here(folder / name / str(number) / file))
        run.set_status("FINISHED")
        ids.append(run.id)
    return sweep["arguments"], ids


def sweep(workspace, *arguments):
    trials = workspace.train(*arguments).result["trials"]
    assert {trial["status"] for trial in trials} == {"FINISHED"}
    return [trial["run_id"] for trial in trials]


def parameters(workspace, run_id):
    return workspace.client.get_run(run_id).data.params


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(("name", "more"), [("grid", "cell=gru,lstm,min_gru"), ("search", "search.trials=3")])
def test_a_releases_sweep_goes_on_with_its_own_model_and_trains_no_trial_again(workspace, version, name, more):
    command, old = restore_sweep(workspace, version, name)
    *same, new = sweep(workspace, *command, more)
    assert same == old and len(workspace.runs()) == 3
    kept = {"task": "next_step", "batching": "auto", "optim.weight_decay": "0.0", "data.history": "False"}
    if version == 3:
        kept = {key: parameters(workspace, old[0])[key] for key in kept}
    assert kept.items() <= parameters(workspace, new).items()
    assert sweep(workspace, *command, more) == [*old, new]
    groups = workspace.command("compare", f"sweep={name}").result["groups"]
    assert [list(group["settings"]) for group in groups] == [["cell" if name == "grid" else "optim.lr"]] * 3


def test_a_releases_trial_whose_files_are_out_of_reach_is_known_by_its_command(workspace):
    command, old = restore_sweep(workspace, 2, "grid", files=False)
    assert sweep(workspace, *command) == old


def test_a_changed_default_reaches_a_new_sweep_and_no_stored_run_or_sweep(workspace, monkeypatch):
    conf = shutil.copytree(CONF, workspace.folder / "conf")
    for module in ("config.defaults", "config.composing", "cli.command"):
        monkeypatch.setattr(f"seqexp.{module}.CONF", conf)
    keys = ("-m", "data=synthetic", "data.sequences=20", "model.hidden=4", "trainer.max_steps=2")
    (first,) = sweep(workspace, *keys, "seed=0", "tracking.sweep=old")
    score = workspace.client.get_run(first).data.metrics["test/loss"]

    train = conf / "train.yaml"
    train.write_text(train.read_text().replace("layers: 1", "layers: 2").replace("cell: gru", "cell: lstm"))
    assert workspace.command("evaluate", f"run={first}").metrics["test/loss"] == pytest.approx(score, 1e-6)
    same, added = sweep(workspace, *keys, "seed=0,1", "tracking.sweep=old")
    assert same == first
    assert {"model.layers": "1", "cell": "gru"}.items() <= parameters(workspace, added).items()
    (new,) = sweep(workspace, *keys, "seed=0", "tracking.sweep=new")
    assert {"model.layers": "2", "cell": "lstm"}.items() <= parameters(workspace, new).items()


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (["task=next_step"], ["task=forecast"]),  # a recipe sets other sections' keys
        (["task=forecast", "trainer.max_steps=5"], ["task=forecast", "trainer.max_steps=3000"]),  # the schedule follows
        (["optim=adamw", "model.parameters=90"], ["optim=sgd", "model.parameters=200"]),
    ],
)
def test_what_follows_from_a_new_value_is_as_in_a_new_sweep(workspace, monkeypatch, first, then):
    keys = ("-m", "data=regimes", "data.sequences=10", "trainer.epochs=1")
    sweep(workspace, *keys, *first, "tracking.sweep=old")
    planned = []
    monkeypatch.setattr("seqexp.sweeps.sweeper.Sweep.run", lambda self: planned.append(self.samples[0].key))
    for name in ("old", "new"):
        workspace.train(*keys, *then, f"tracking.sweep={name}", status=None)
    assert planned[0] == planned[1]


def test_a_key_left_out_after_a_quick_check_is_kept_with_a_warning_that_names_the_cure(workspace):
    command = ("-m", *TINY, "tracking.sweep=s")
    workspace.train(*command, "trainer.max_steps=1")
    (warning,) = [line for line in workspace.train(*command).err.splitlines() if "trainer.max_steps=1" in line]
    assert "tracking.sweep" in warning
    assert len(workspace.runs()) == 1


def test_a_class_that_only_an_earlier_trial_names_needs_trust(workspace):
    workspace.write("kept.py", "from seqexp.nn.cells import GRU\n\nclass Kept(GRU): ...\n")
    command = ("-m", *TINY, "tracking.sweep=s")
    (first,) = sweep(workspace, *command, "cell._target_=kept.Kept")
    assert "trust=true" in workspace.refusal("train", *command)
    assert sweep(workspace, *command, "trust=true") == [first]


def test_a_releases_unfinished_trial_goes_on_in_the_same_run(workspace):
    keys = ["data=table", "data.train=table.csv", "data.id=pump", "data.time=hour", "carry.initial=learned"]
    run = restore(workspace, 2, "table", "table.csv")
    config = run.folder / "config.yaml"
    stored = config.read_text().replace("./table.csv", str(workspace.folder / "table.csv"))
    config.write_text(stored.replace("max_steps: 15", "max_steps: 30"))
    run.set_tags({"sweep": "s", "seqexp.trial": "0" * 32})
    run.log_metrics({"model/parameters": 1}, 0)
    run.set_status("KILLED")
    assert sweep(workspace, "-m", *keys, "tracking.sweep=s") == [run.id]
    expected = json.loads((run.folder / "expected.json").read_text())
    assert workspace.client.get_run(run.id).data.metrics["test/loss"] == pytest.approx(expected["longer"], 1e-3)
