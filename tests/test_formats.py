"""A run that any release has stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from seqexp.config.composing import compose
from seqexp.config.defaults import option_values, options
from seqexp.config.run_config import GROUPS
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import TRAINING_TAG, Store

FIXTURES = Path(__file__).parent / "fixtures"
RUNS = [
    ("text", "text.txt", 1),
    ("table", "table.csv", 1),
    ("forecast", "table.csv", 2),
    ("promotion", "shops.csv", 2),  # with a steady effect, a category, and a cell that only the run still holds
    ("classifier", "shops.csv", 2),
]


@pytest.mark.parametrize(
    ("version", "name", "data"), [(n, name, data) for name, data, first in RUNS for n in range(first, 3)]
)
def test_a_stored_run_is_scored_used_and_resumed(workspace, monkeypatch, version, name, data):
    import mlflow
    import pandas as pd

    folder = FIXTURES / f"format_{version}"
    expected = json.loads((folder / name / "expected.json").read_text())
    run = Store(TrackingSettings(uri=workspace.uri)).start(name, {TRAINING_TAG: str(version)})
    run.set_status("FINISHED")
    shutil.copytree(folder / name, run.folder, dirs_exist_ok=True)
    shutil.copy(folder / data, workspace.folder)
    trust = ["trust=true"] * (folder / name / "code").exists()
    monkeypatch.setenv("SEQEXP_TRUST", str(bool(trust)).lower())

    scored = workspace.command("evaluate", "run=last", *trust)
    assert scored.metrics["test/loss"] == pytest.approx(expected["stopped"], 1e-5)

    workspace.command("predict", "run=last", f"input={data}", "output=predictions.csv", *trust)
    written = pd.read_csv(workspace.folder / "predictions.csv")
    rows = (
        pd.DataFrame({"text": (folder / data).read_text().splitlines()})
        if name == "text"
        else pd.read_csv(folder / data, dtype={"load": float, "hour": str})
    )
    served = mlflow.pyfunc.load_model(str(run.folder / "model")).predict(rows)
    column = {"text": "log_probability", "classifier": "probability_yes"}.get(name, "prediction")
    assert served[column].tolist() == pytest.approx(written[column].tolist(), abs=1e-4)

    resumed = workspace.command("train", "resume=last", "trainer.max_steps=30", "model.init_bias=auto", *trust)
    assert "from step 15" in resumed.out
    assert resumed.metrics["test/loss"] == pytest.approx(expected["longer"], 1e-3)  # another CPU rounds otherwise


def test_a_first_format_run_whose_table_now_reads_otherwise_is_told_why_it_cannot_resume(workspace):
    run = Store(TrackingSettings(uri=workspace.uri)).start("table", {TRAINING_TAG: "1"})
    run.set_status("FINISHED")
    shutil.copytree(FIXTURES / "format_1" / "table", run.folder, dirs_exist_ok=True)
    header, _, *rows = (FIXTURES / "format_1" / "table.csv").read_text().splitlines(keepends=True)
    workspace.write("table.csv", "".join([header, *rows]))
    assert "that stored this run misread it" in workspace.refusal("train", "resume=last", "trainer.max_steps=30")


@pytest.mark.parametrize("group", GROUPS)
def test_an_option_read_without_hydra_has_the_values_that_hydra_gives_it(group):
    for option in options(group):
        read = option_values(group, option)
        composed = compose("train", [f"{group}={option}"]).values[group]
        assert read.keys() == composed.keys()
        assert all(composed[key] == value for key, value in read.items() if "${" not in str(value))
