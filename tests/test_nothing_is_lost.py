"""What a command reads, a colleague's run and a registered model stay as they are; private data stays private."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.base.environment_text import EnvironmentText
from seqexp.base.overwriting import places_in, refuse_overwriting
from seqexp.errors import UserError
from seqexp.formats import wheel
from seqexp.tracking.records import latest_sweeps
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import TRAINING_TAG, Store
from tests.resume.runs import TEXT, TINY, essence

HOURS = pd.date_range("2024-01-01", periods=40, freq="h")
LOG = pd.DataFrame({"machine": np.repeat(["a", "b"], 40), "ts": np.tile(HOURS.astype(str), 2)})
LOG["temp"] = np.sin(np.arange(80.0))
TABLE = ("data=table", "data.id=machine", "data.time=ts", "data.interval=1h", "model.hidden=4", "trainer.epochs=1")
TABLE += ("batching.size=2", "batching.window=8")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def space(module_workspace):
    for name in ("table.csv", "new/units.csv"):
        module_workspace.write(name, LOG.to_csv(index=False))
    module_workspace.write("private.csv", LOG.assign(temp=LOG.temp + 1).to_csv(index=False))
    module_workspace.write("text.txt", TEXT)
    (module_workspace.folder / "link").symlink_to(module_workspace.folder)
    os.link(module_workspace.folder / "table.csv", module_workspace.folder / "hard.csv")
    return module_workspace


@pytest.fixture(scope="module")
def run(space):
    return space.train(*TABLE, "data.train=table.csv").run_id


@pytest.mark.parametrize(
    ("command", "keys", "file"),
    [
        ("predict", "input=private.csv output=table.csv", "table.csv"),
        ("predict", "input=private.csv output=link/new/../table.csv", "table.csv"),
        ("predict", "input=private.csv output=hard.csv", "hard.csv"),
        ("predict", "input=new output=new/units.csv", "new/units.csv"),
        ("predict", "input=new/*.csv output=link/new/units.csv", "new/units.csv"),
        ("generate", "input=private.csv output=table.csv", "table.csv"),
        ("analyze", "input=new lags=8 hydra.run.dir=new", "new/units.csv"),
        ("compare", "hydra.run.dir=.", "table.csv"),
        ("predict", "input=private.csv output=mlflow.db", "mlflow.db"),
    ],
)
def test_no_command_writes_over_a_file_that_it_or_its_run_reads(space, run, command, keys, file):
    path = space.folder / file
    before = path.read_bytes()
    try:
        refusal = space.refusal(command, f"runs=[{run}]" if command == "compare" else f"run={run}", *keys.split())
        assert "output" in refusal and path.read_bytes() == before
    finally:
        path.write_bytes(before)


def test_an_earlier_output_is_replaced(space, run):
    space.write("earlier.csv", "old")
    space.command("predict", f"run={run}", "input=new", "output=earlier.csv")
    assert len(pd.read_csv(space.folder / "earlier.csv")) == len(LOG)


def test_a_result_is_not_written_over_the_data(space):
    path = space.write("lines/result.json", TEXT)
    space.refusal("describe", "data=text", f"data.train={path}", "hydra.run.dir=lines")
    assert path.read_text() == TEXT


def test_a_report_from_python_is_not_written_over_its_input(space, run):
    path = space.write("mine/clusters.csv", LOG.to_csv(index=False))
    report = seqexp.analyze_run(seqexp.load(run, space.uri), path, lags=8)
    with pytest.raises(UserError, match=r"clusters\.csv"):
        report.write(path.parent / "absent" / "..")
    assert path.read_text() == LOG.to_csv(index=False)


@pytest.mark.parametrize("keys", ["analyze input=private.csv lags=8", "evaluate data.test=private.csv"])
def test_what_is_made_from_other_data_stays_out_of_the_store(space, run, keys):
    before = contents(space.artifacts(run)), space.client.get_run(run).data.metrics
    assert space.command(*keys.split(), f"run={run}").metrics
    assert (contents(space.artifacts(run)), space.client.get_run(run).data.metrics) == before


def test_a_model_of_several_series_requires_their_id(space, run):
    import mlflow

    served = mlflow.pyfunc.load_model(str(space.artifacts(run) / "model"))
    assert set(served.predict(LOG)["id"]) == {"a", "b"}
    for rows in (LOG.drop(columns=["machine", "ts"]), LOG.rename(columns={"machine": "Machine"})):
        with pytest.raises(mlflow.MlflowException, match=r"missing inputs \['machine'\]") as refusal:
            served.predict(rows)
        assert refusal.value.get_http_status_code() == 400


def test_a_model_whose_id_is_optional_refuses_repeated_times_without_it(space, run, tmp_path):
    import mlflow
    import yaml

    folder = shutil.copytree(space.artifacts(run) / "model", tmp_path / "model")
    about = yaml.safe_load((folder / "MLmodel").read_text())
    inputs = about["signature"]["inputs"]
    about["signature"]["inputs"] = inputs.replace('"machine", "required": true', '"machine", "required": false')
    (folder / "MLmodel").write_text(yaml.safe_dump(about))
    served = mlflow.pyfunc.load_model(str(folder))
    assert len(served.predict(LOG[:40].drop(columns="machine"))) == 40
    seconds_apart = LOG.assign(ts=HOURS.append(HOURS + pd.Timedelta("9s")).astype(str))
    for rows in (LOG, seconds_apart):
        with pytest.raises(mlflow.MlflowException, match="machine") as refusal:
            served.predict(rows.rename(columns={"machine": "Machine"}))
        assert refusal.value.get_http_status_code() == 400


def test_a_models_requirements_install_the_code_that_logged_it_with_no_index(space, run, tmp_path):
    model = space.artifacts(run) / "model"
    (ours,) = [line for line in (model / "requirements.txt").read_text().splitlines() if "seqexp" in line]
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--no-compile", "--target", tmp_path, ours], cwd=model, check=True, capture_output=True)
    assert ours in (model / "conda.yaml").read_text()
    assert "Requires-Dist: tensorflow" in next(tmp_path.glob("*.dist-info/METADATA")).read_text()
    root = Path(seqexp.__file__).parents[1]
    for name in ("seqexp/nn/cell.py", "seqexp/analysis/page/explorer.js", "hydra_plugins/seqexp_sweeper/__init__.py"):
        assert (tmp_path / name).read_bytes() == (root / name).read_bytes()
    assert (tmp_path / "seqexp/conf/cell/gru.yaml").read_bytes() == (root / "conf/cell/gru.yaml").read_bytes()


def test_last_is_the_callers_own_run(workspace, monkeypatch):
    store = Store(TrackingSettings(uri=workspace.uri))
    runs = {user: store.start("run", {TRAINING_TAG: "1", "mlflow.user": user}).id for user in ("ada", "bob")}
    for user, own in runs.items():
        monkeypatch.setenv("LOGNAME", user)
        assert store.find("last", "resume").id == store.find("last").id == own
    monkeypatch.setenv("LOGNAME", "eve")
    assert runs["bob"] in workspace.refusal("train", "resume=last")


def test_the_last_sweep_is_the_callers_own(workspace, monkeypatch):
    store = Store(TrackingSettings(uri=workspace.uri))
    for user in ("ada", "bob"):
        store.start("run", {TRAINING_TAG: "1", "mlflow.user": user, "sweep": f"of-{user}"})
    monkeypatch.setenv("LOGNAME", "ada")
    assert latest_sweeps(store) == ["of-ada", "of-bob"]


@pytest.mark.parametrize(
    "value", [["other.csv", "raw/a.csv"], "raw", "raw/*.csv", EnvironmentText.of("${oc.env:A}", "raw")]
)
def test_a_file_that_a_generators_arguments_name_is_not_written_over(workspace, monkeypatch, value):
    monkeypatch.chdir(workspace.folder)
    places = places_in({"data.args.files": value, "data.decimal": ".", "data.thousands": "."})
    refuse_overwriting([workspace.write("earlier.csv", "1")], places)
    with pytest.raises(UserError, match=r"a\.csv"):
        refuse_overwriting([workspace.write("raw/a.csv", "1")], places)


def test_a_sweeps_winner_is_not_written_over_the_users_options(workspace):
    workspace.write("mine/cell/own.yaml", "_target_: seqexp.nn.cells.GRU\n")
    keys = ["--config-dir", "mine", "+exp=smoke", "cell=own", "seed=0,1", "hydra.sweep.dir=mine"]
    assert "hydra.sweep.dir" in workspace.refusal("train", "-m", *keys)


def test_a_sweeps_result_is_not_written_over_its_data(workspace):
    data = workspace.write("swept/result.json", TEXT)
    keys = ["data=text", f"data.train={data}", "seed=0,1", f"hydra.sweep.dir={data.parent}"]
    assert str(data) in workspace.refusal("train", "-m", *keys)
    assert data.read_text() == TEXT and not workspace.runs()


def test_a_models_wheel_holds_no_config_of_the_users(tmp_path, monkeypatch):
    files = {"ours.yaml": "hidden: 3", "untracked.yaml": "hidden: 4", "keyed.yaml": "api_key: 'q8Zk31mXv0Lp72aB'"}
    (tmp_path / "conf").mkdir()
    for name, text in files.items():
        (tmp_path / "conf" / name).write_text(text)
    for words in (["init", "-q"], ["add", "conf/ours.yaml", "conf/keyed.yaml"]):
        subprocess.run(["git", *words], cwd=tmp_path, check=True)
    monkeypatch.setattr(wheel, "_ROOT", tmp_path)
    monkeypatch.setattr(wheel, "CONF", tmp_path / "conf")
    assert list(wheel._sources()) == ["seqexp/conf/ours.yaml"]


def test_a_colleagues_run_goes_on_exactly_in_a_new_run(space):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGNAME", "ada")
        theirs = space.train(*TINY, "trainer.max_steps=10", "tracking.sweep=hers").run_id
        before = contents(space.artifacts(theirs)), space.client.get_run(theirs).to_dictionary()
        patch.setenv("LOGNAME", "bob")
        mine = space.train(f"resume={theirs}", "trainer.max_steps=20")
        assert (contents(space.artifacts(theirs)), space.client.get_run(theirs).to_dictionary()) == before
        tags = space.client.get_run(mine.run_id).data.tags
        assert (tags["resumed_from"], tags["mlflow.user"], tags.get("sweep")) == (theirs, "bob", None)
        patch.setenv("LOGNAME", "ada")
        in_place = space.train("resume=last", "trainer.max_steps=20")
    assert in_place.run_id == theirs and essence(space, mine) == essence(space, in_place)


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_registered_version_is_not_changed_by_resuming(space, when):
    from seqexp.experiment.lifecycle import Experiment

    first, name, train = space.train(*TINY, "trainer.max_steps=10").run_id, f"prod-{when}", Experiment.run_to_the_end
    model = space.artifacts(first) / "model"
    files, predictions = contents(model), seqexp.load(first, space.uri).predict(["the cat"])

    def register():
        space.client.create_registered_model(name)
        space.client.create_model_version(name, str(model), first)

    with pytest.MonkeyPatch.context() as patch:
        if when == "before":
            register()
        else:
            patch.setattr(Experiment, "run_to_the_end", lambda experiment: register() or train(experiment))
        resumed = space.train(f"resume={first}", "trainer.max_steps=20")
    assert contents(model) == files and (resumed.run_id != first) == (when == "before")
    np.testing.assert_array_equal(seqexp.load(f"models:/{name}/1", space.uri).predict(["the cat"]), predictions)
    assert not np.array_equal(seqexp.load(resumed.run_id, space.uri).predict(["the cat"]), predictions)


def test_ui_makes_no_store(workspace, monkeypatch):
    monkeypatch.setattr("seqexp.tracking.server.serving", lambda *_: pytest.fail("it would serve an empty store"))
    assert "tracking.uri" in workspace.refusal("ui", "tracking.uri=mistyped.db")
    assert not list(workspace.folder.glob("mistyped*"))
    with closing(sqlite3.connect(workspace.folder / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
        assert "tracking.uri" in workspace.refusal("ui", "tracking.uri=shop.db")
        assert shop.execute("SELECT name FROM sqlite_master").fetchall() == [("orders",)]
    assert "tracking.experiment" in workspace.refusal("ui", "tracking.experiment=mistyped")
    assert not workspace.client.get_experiment_by_name("mistyped")
