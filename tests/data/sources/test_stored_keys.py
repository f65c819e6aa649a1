"""A stored run's data is read as it was when the run was trained."""

import json
from pathlib import Path

import pytest
import yaml

from seqexp.runs import migrate

FIXTURES = Path(__file__).parents[2] / "fixtures" / "format_2"


def stored(name):
    folder = FIXTURES / name
    return json.loads((folder / "run.json").read_text()), yaml.safe_load((folder / "config.yaml").read_text())


def test_the_penn_treebank_with_a_training_file_was_a_text():
    manifest, values = stored("text")
    expected = migrate.run(manifest, values)
    values["data"] |= {"_target_": "seqexp.data.sources.ptb.PennTreebank", "lines": 300}
    manifest["choices"]["data"] = "ptb_sample"
    assert migrate.run(manifest, values) == expected
    values["data"]["train"] = None
    assert migrate.run(manifest, values)[1]["data"]["_target_"] == "seqexp.data.sources.ptb.PennTreebank"


@pytest.mark.parametrize(
    ("history", "time", "migrated"), [(True, None, "ids"), (True, 0, True), (True, "t", True), (False, None, False)]
)
def test_history_without_times_went_by_the_ids(history, time, migrated):
    manifest, values = stored("table")
    values["data"] |= {"history": history, "time": time}
    assert migrate.run(manifest, values)[1]["data"]["history"] == migrated


@pytest.mark.parametrize(("last_mean", "dimensions"), [(0.0, 2), (0.5, None)])
def test_a_ts_run_whose_last_feature_had_no_value_keeps_that_dimension(last_mean, dimensions):
    manifest, values = stored("table")
    values["data"] = {"_target_": "seqexp.data.sources.ts.Ts"}
    manifest["encoding"] |= {"features": ["f0", "f1"], "input_scale": {"mean": [3, last_mean], "deviation": [2, 1]}}
    assert migrate.run(manifest, values)[1]["data"]["dimensions"] == dimensions
