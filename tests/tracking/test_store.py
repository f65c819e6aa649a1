import io
import re
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from seqexp.base.messages import log_to_terminal
from seqexp.base.passwords import PASSWORD_VARIABLE, stash_password, with_password
from seqexp.errors import UserError
from seqexp.tracking.address import resolve_uri
from seqexp.tracking.charts import charts_link
from seqexp.tracking.records import Record
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import TRAINING_TAG, Store
from tests.conftest import ROOT

EIGHT_RUNS = """
import multiprocessing
import mlflow.store.tracking.sqlalchemy_store
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import TRAINING_TAG, Store

def one_run():
    together.wait()
    run = Store(TrackingSettings(), create=True).start("run", {TRAINING_TAG: "1"})
    run.log_metrics({"train/loss": 1.0}, 1)
    run.set_status("FINISHED")

context = multiprocessing.get_context("fork")  # after the imports, and before any store is open
together, processes = context.Barrier(8), [context.Process(target=one_run) for _ in range(8)]
for process in processes:
    process.start()
for process in processes:
    process.join()
assert [process.exitcode for process in processes] == [0] * 8
"""


def test_eight_runs_start_at_once_on_a_new_store(tmp_path):
    subprocess.run([sys.executable, "-c", EIGHT_RUNS], cwd=tmp_path, check=True)
    runs = list(Store(TrackingSettings(uri=str(tmp_path))).search())
    assert [(run.info.status, run.data.metrics) for run in runs] == [("FINISHED", {"train/loss": 1.0})] * 8


def test_a_key_or_value_that_mlflow_refuses_is_made_fit(workspace):
    run = Store(TrackingSettings(uri=workspace.uri)).start("run", {})
    run.log_parameters({"data.args.a[0]+b=%": "x" * 10_000, "../up": 1})
    run.set_status("FINISHED")
    assert workspace.client.get_run(run.id).data.params == {"data.args.a_0__b__": "x" * 6000, "__up": "1"}


def test_a_run_is_found_as_the_last_or_by_a_unique_prefix(workspace):
    store = Store(TrackingSettings(uri=workspace.uri))
    ids = [store.start("run", {TRAINING_TAG: "1"}).id for _ in range(17)]
    assert len({store.find(run_id).tags["mlflow.runColor"] for run_id in ids[:9]}) == 9
    store.start("not a training run", {})
    assert (store.find("last").id, store.find(ids[0][:12]).id) == (ids[-1], ids[0])
    ambiguous = Counter(run_id[0] for run_id in ids).most_common(1)[0][0]
    with pytest.raises(UserError, match=f"run={ambiguous} .* {ambiguous}[0-9a-f]{{31}}"):
        store.find(ambiguous)
    with pytest.raises(UserError, match="run=%' or '"):
        store.find("%' or '")


@pytest.mark.parametrize(("user", "warned"), [("ada", False), ("bob", True)])
def test_the_last_run_is_warned_of_if_it_is_a_colleagues(workspace, monkeypatch, capsys, user, warned):
    log_to_terminal()
    monkeypatch.setenv("LOGNAME", user)
    store = Store(TrackingSettings(uri=workspace.uri))
    store.find(store.start("run", {TRAINING_TAG: "1", "mlflow.user": "ada"}).id)
    assert not capsys.readouterr().err
    store.find("last")
    assert ("ada" in capsys.readouterr().err) == warned


def test_a_deleted_experiment_is_refused_with_a_cure(workspace):
    store = Store(TrackingSettings(uri=workspace.uri))
    workspace.client.delete_experiment(store.experiment_id())
    with pytest.raises(UserError, match=r"tracking\.experiment"):
        store.start("run", {})


def test_the_uri_comes_from_the_key_then_the_environment_and_is_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_uri(None) == f"sqlite:///{tmp_path}/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///a.db")
    assert (resolve_uri(None), resolve_uri("runs")) == (
        f"sqlite:///{tmp_path}/a.db",
        f"sqlite:///{tmp_path}/runs/mlflow.db",
    )


def test_a_folder_that_was_moved_keeps_its_runs_files(workspace, tmp_path_factory):
    run = Store(TrackingSettings(uri=workspace.uri)).start("run", {TRAINING_TAG: "1"})
    run.write_text("note.txt", "kept")
    moved = workspace.folder.rename(tmp_path_factory.mktemp("elsewhere") / "it's moved")
    store = Store(TrackingSettings(uri=str(moved)))
    assert store.find("last").fetch("note.txt").read_text() == "kept"
    assert store.start("later", {}).folder.is_relative_to(moved)


@pytest.mark.parametrize(
    ("uri", "shown", "used"),
    [
        ("http://me:p@ss@host:5000", "http://me:***@host:5000", None),
        ("https://me@x.org:pw@host/a", "https://me@x.org:***@host/a", None),
        ("postgresql://me@host/db?password=pw&x=1", "postgresql://me@host/db?password=***&x=1", None),
        ("http://me:ab/cd@host", "http://me:***@host", "http://me:ab%2Fcd@host"),
        ("http://host:5000/users/me@x.org", "http://host:5000/users/me@x.org", None),
    ],
)
def test_a_password_is_hidden_wherever_it_stands_and_is_put_back_to_connect(uri, shown, used, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "")
    assert stash_password(uri) == shown
    assert with_password(shown) == (used or uri)


def test_an_image_is_stored_as_mlflow_itself_stores_one(workspace):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 1024, 3), np.uint8))
    store = Store(TrackingSettings(uri=workspace.uri))
    ours, theirs = store.start("run", {}), store.start("run", {})
    ours.log_image("gates", image, 7)
    ours.send(wait=True)
    workspace.client.log_image(theirs.id, image, key="gates", step=7, synchronous=True)

    def stored(run):
        files = {re.sub(r"\d{13}\+[\da-f-]{36}", "", path.name): path for path in run.folder.glob("images/*")}
        tags = workspace.client.get_run(run.id).data.tags
        del tags["mlflow.runColor"]
        return {name: Image.open(io.BytesIO(path.read_bytes())).size for name, path in files.items()}, tags

    assert stored(ours) == stored(theirs)
    with Image.open(next(ours.folder.glob("images/*.png"))) as png:
        assert png.tobytes() == image.tobytes()


@pytest.mark.parametrize("name", ["b%20c", "what? #1; 100%"])
def test_a_store_and_its_figures_lie_in_a_folder_whatever_its_name(tmp_path, empty_store, name):
    folder = tmp_path / name
    folder.mkdir()
    shutil.copy(empty_store, folder)
    run = Store(TrackingSettings(uri=str(folder))).start("run", {TRAINING_TAG: "1"})
    run.write_text("note.txt", "kept")
    run.log_image("gates", Image.new("RGB", (2, 2)), 0)
    run.set_status("FINISHED")
    assert list(tmp_path.iterdir()) == [folder] and list(folder.glob("mlartifacts/*/artifacts/images/*.png"))
    moved = folder.rename(tmp_path / "d%20e")
    store = Store(TrackingSettings(uri=f"sqlite:///{quote(str(moved))}/mlflow.db?timeout=60"))
    assert store.find("last").fetch("note.txt").read_text() == "kept" and store.uri.endswith("?timeout=60")


def test_a_run_is_found_in_the_oldest_of_over_a_thousand_experiments(workspace):
    run = Store(TrackingSettings(uri=workspace.uri)).start("run", {TRAINING_TAG: "1"})
    with closing(sqlite3.connect(workspace.folder / "mlflow.db")) as database, database:
        columns = "name, artifact_location, lifecycle_stage, creation_time, last_update_time"
        rows = [(f"other {number}", 2**42, 2**42) for number in range(1100)]
        database.executemany(f"INSERT INTO experiments ({columns}) VALUES (?, '/none', 'active', ?, ?)", rows)
    assert Store(TrackingSettings(uri=workspace.uri)).find(run.id[:8]).id == run.id


def test_a_metric_name_that_mlflow_refuses_is_logged_under_one_that_fits(workspace, capsys):
    log_to_terminal()
    store = Store(TrackingSettings(uri=workspace.uri))
    run = store.start("run", {TRAINING_TAG: "1"})
    for step in (1, 2):
        run.log_metrics({"valid/hits@5": step, "a//../b/": 0, "f1/T °C: max": 0}, step)
    run.set_status("FINISHED")
    assert capsys.readouterr().err.count("valid/hits@5") == 1
    assert len(workspace.client.get_run(run.id).data.metrics) == 3
    assert Record(store.find(run.id)).curve("valid/hits@5") == {1: 1, 2: 2}


def test_a_registered_model_is_found_by_its_version_alias_or_stage(workspace):
    store, client = Store(TrackingSettings(uri=workspace.uri)), workspace.client
    first, second = (store.start("run", {TRAINING_TAG: "1"}).id for _ in range(2))
    client.create_registered_model("my cats")
    client.create_model_version("my cats", f"runs:/{first}/model")
    client.create_model_version("my cats", "/a/folder", second)
    client.set_registered_model_alias("my cats", "champion", "1")
    endings = {"/1": first, "/2": second, "/latest": second, "@champion": first}
    assert {ending: store.find(f"models:/my cats{ending}").id for ending in endings} == endings
    for ending in ("/3", "/Production", ""):
        with pytest.raises(UserError, match=f"run=models:/my cats{ending}"):
            store.find(f"models:/my cats{ending}")


def test_only_a_run_without_any_result_is_ever_discarded(workspace):
    store = Store(TrackingSettings(uri=workspace.uri))
    empty, begun, finished = (store.start("run", {TRAINING_TAG: "1"}) for _ in range(3))
    workspace.client.log_metric(begun.id, "train/loss", 1.0)  # since it was looked up
    finished.set_status("FINISHED")
    assert [run.discard_if_empty() for run in (empty, begun, finished)] == [True, False, False]
    assert {run.info.run_id for run in store.search()} == {begun.id, finished.id}
    sources = (ROOT / "seqexp").rglob("*.py")
    assert [path.name for path in sources if re.search(r"delete_(run|experiment)\b", path.read_text())] == ["run.py"]


@pytest.mark.parametrize("server", ["http://host/mlflow/", "http://me:secret@host/mlflow"])
def test_where_the_view_cannot_be_stored_the_link_still_filters(workspace, server):
    link = charts_link(Store(TrackingSettings(uri=workspace.uri)).client, server, "404", "tags.sweep = 's'")
    assert link.startswith("http://host/mlflow/#/experiments/404/runs?")
    assert link.endswith("&searchFilter=tags.sweep%20%3D%20%27s%27")
