"""A stored run keeps the objective, the splits and the scale that it had."""

import json

import pytest
import yaml

from seqexp.data.sources.text import Text
from seqexp.runs import migrate
from tests.runs.test_formats import FIXTURES


def stored(version, name):
    folder = FIXTURES / f"format_{version}" / name
    return json.loads((folder / "run.json").read_text()), yaml.safe_load((folder / "config.yaml").read_text())


@pytest.mark.parametrize("version", [1, 2])
def test_several_targets_are_still_pooled_and_repeats_still_scored(version):
    manifest, values = migrate.run(*stored(version, "table"))
    assert manifest["encoding"]["targets"] == ["flow", "load"]
    assert (values["trainer"]["objective"], values["trainer"]["score_repeats"]) == ("rmse", True)


def test_a_forecasts_own_season_still_scales_its_errors():
    manifest, values = stored(2, "forecast")
    manifest["encoding"]["season"] = values["task"]["season"] = 5
    manifest, values = migrate.run(manifest, values)
    assert manifest["encoding"]["extra"]["mase_season"] == values["task"]["mase_season"] == 5


def test_one_hot_targets_that_were_learned_as_numbers_still_are():
    manifest, values = stored(2, "table")
    scale = {"mean": [0.2, 0.8], "deviation": [0.4, 0.4]}
    manifest["encoding"] |= {"task": "regression", "horizon": 0, "target_scale": scale}
    assert migrate.run(manifest, values)[0]["choices"]["task"] == "regression"


@pytest.mark.parametrize(
    ("name", "line"), [("a.jsonl", '{"text": "cat N"}'), ("a.txt", '{"a": "N"} and on'), ("a.json", '{ "N":')]
)
def test_a_text_run_on_json_still_holds_out_the_end_of_the_plain_file(tmp_path, name, line):
    text = "".join(line.replace("N", f"{number:03}") + "\n" for number in range(100))
    (tmp_path / name).write_text(text)
    manifest, values = stored(2, "text")
    values["data"] |= {"train": str(tmp_path / name), "valid": None, "test": None, "level": "char", "test_share": 0.1}
    keys = migrate.run(manifest, values)[1]["data"]
    del keys["_target_"]
    dataset = Text(**keys).read("auto")
    assert dataset.vocabulary.decode(dataset.test[0].values) == text[len(text) * 9 // 10 :]
