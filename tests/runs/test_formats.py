"""A run that any release has stored opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from seqexp.config.composing import compose
from seqexp.config.defaults import option_values, options
from seqexp.config.run_config import GROUPS
from seqexp.runs.format import FORMAT
from seqexp.runs.saved import Saved
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import TRAINING_TAG, Store

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = [
    ("text", "text.txt", 1),
    ("table", "table.csv", 1),
    ("forecast", "table.csv", 2),
    ("promotion", "shops.csv", 2),  # with a covariate effect, a category, and a cell that only the run still holds
    ("classifier", "shops.csv", 2),
    ("own", "table.csv", 2),  # a carry policy, a task, an optimizer and a head, on that release's names
    ("hybrid", "text.txt", 3),  # a matrix state and attention, on subwords, under Muon
    ("messages", "messages.csv", 3),
]


def restore(workspace, version, name, data):
    """Put a stored run into the workspace's store, and its data into its folder."""
    folder = FIXTURES / f"format_{version}"
    run = Store(TrackingSettings(uri=workspace.uri)).start(name, {TRAINING_TAG: str(version)})
    run.set_status("FINISHED")
    shutil.copytree(folder / name, run.folder, dirs_exist_ok=True)
    shutil.copy(folder / data, workspace.folder)
    return run


@pytest.mark.parametrize(
    ("version", "name", "data"), [(n, name, data) for name, data, first in RUNS for n in range(first, FORMAT + 1)]
)
def test_a_stored_run_is_scored_used_and_resumed(workspace, monkeypatch, version, name, data):
    import mlflow
    import pandas as pd

    folder = FIXTURES / f"format_{version}"
    expected = json.loads((folder / name / "expected.json").read_text())
    run = restore(workspace, version, name, data)
    trust = ["trust=true"] * (folder / name / "code").exists()
    monkeypatch.setenv("SEQEXP_TRUST", str(bool(trust)).lower())

    scored = workspace.command("evaluate", "run=last", *trust)
    assert scored.metrics["test/loss"] == pytest.approx(expected["stopped"], 1e-5)

    workspace.command("predict", "run=last", f"input={data}", "output=predictions.csv", *trust)
    written = pd.read_csv(workspace.folder / "predictions.csv")
    rows = (
        pd.DataFrame({"text": (folder / data).read_text().splitlines()})
        if data == "text.txt"
        else pd.read_csv(folder / data, dtype={"load": float, "hour": str})
    )
    served = mlflow.pyfunc.load_model(str(run.folder / "model")).predict(rows)
    column = next(column for column in ("log_probability", "probability_yes", "prediction") if column in written)
    assert served[column].tolist() == pytest.approx(written[column].tolist(), abs=1e-4)

    workspace.command("export", "run=last", "format=saved_model", "output=exported", *trust)
    assert list((workspace.folder / "exported").rglob("saved_model.pb"))

    resumed = workspace.command("train", "resume=last", "trainer.max_steps=30", "model.init_bias=auto", *trust)
    assert "from step 15" in resumed.out
    assert resumed.metrics["test/loss"] == pytest.approx(expected["longer"], 1e-3)  # another CPU rounds otherwise
    assert ("never content" in resumed.err) == (name == "own")
    again = Saved.in_folder(run.folder, bool(trust))
    assert again.manifest.format == FORMAT and again.config.check()


def test_an_old_run_whose_table_may_have_been_misread_resumes_and_is_not_exact(workspace):
    run = restore(workspace, 1, "table", "table.csv")
    header, _, *rows = (workspace.folder / "table.csv").read_text().splitlines(keepends=True)
    workspace.write("table.csv", "".join([header, *rows[:29], *rows[30:59], *rows[60:]]))
    workspace.command("train", "resume=last", "trainer.max_steps=16", "trainer.scan=xla")
    assert workspace.client.get_run(run.id).data.tags["exact"] == "false"
    shutil.copy(FIXTURES / "format_1" / "table.csv", workspace.folder)  # from now on, a change is one
    assert "data.train" in workspace.refusal("train", "resume=last", "trainer.max_steps=17")


@pytest.mark.parametrize(("version", "name"), [(1, "table"), (2, "forecast")])
def test_an_old_config_trains_the_same_run_through_config_path(workspace, version, name):
    folder = FIXTURES / f"format_{version}"
    shutil.copy(folder / "table.csv", workspace.folder)
    shutil.copy(folder / name / "config.yaml", workspace.folder)
    trained = workspace.command("train", f"--config-path={workspace.folder}", "--config-name=config")
    expected = json.loads((folder / name / "expected.json").read_text())
    assert trained.metrics["test/loss"] == pytest.approx(expected["stopped"], 1e-3)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format_*/*/run.json")), ids=lambda path: "/".join(path.parts[-3:-1])
)
def test_a_migrated_config_has_every_key_of_today(path):
    """Else it would take today's default."""
    config = Saved.in_folder(path.parent).config
    chosen = {group: f"{group}={config.choices[group]}" for group in GROUPS}
    if "+" in chosen["cell"]:
        chosen["cell"] = f"model.cells=[{config.choices['cell'].replace('+', ',')}]"
    today = compose("train", list(chosen.values())).values
    stored = yaml.safe_load(path.with_name("config.yaml").read_text())
    for section, values in today.items():
        if not isinstance(values, dict):
            assert section in config.values
        elif stored.get(section, {}).get("_target_", "seqexp.").startswith("seqexp."):
            assert config.values[section].keys() == values.keys(), section


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_under_auto_keeps_its_packed_lanes_however_unequal_its_lengths(version):
    batching = Saved.in_folder(FIXTURES / f"format_{version}" / "table").config.batching
    chosen = batching.for_lengths(np.array([20] * 100 + [40_000]), False, [])
    assert (chosen.name, chosen.size) == ("packed", batching.size)


@pytest.mark.parametrize("group", GROUPS)
def test_an_option_read_without_hydra_has_the_values_that_hydra_gives_it(group):
    for option in options(group):
        read = option_values(group, option)
        composed = compose("train", [f"{group}={option}"]).values[group]
        assert read.keys() == composed.keys()
        assert all(composed[key] == value for key, value in read.items() if "${" not in str(value))
