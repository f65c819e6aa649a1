"""`model.cells`, with a user's matrix state among the layers, through each way in which a run is used."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.experiment.pretrained import like_language_model
from seqexp.experiment.rerun import typed_keys
from tests.nn import outer_cell
from tests.resume.runs import TEXT, essence, without_curves

KEYS = (
    *("--config-dir", "mine", "data=text", "data.train=text.txt", "model.hidden=6", "block=residual"),
    *("model.cells=[lstm,outer]", "cells.outer.convolution=3", "cells.lstm.forget_bias=1"),
    *("batching.size=2", "batching.window=6", "batching.stride=3", "carry=random", "optim.total_steps=12"),
)


@pytest.fixture(scope="module")
def here(module_workspace):
    module_workspace.write("mine/outer.py", Path(outer_cell.__file__).read_text())
    module_workspace.write("mine/cell/outer.yaml", "_target_: outer.Outer\n")
    module_workspace.write("text.txt", TEXT)
    return module_workspace


@pytest.fixture(scope="module")
def trained(here):
    return here.command("train", *KEYS, "trainer.max_steps=12")


def test_the_run_records_its_mix_and_the_numbers_that_a_lane_carries(here, trained):
    record = here.client.get_run(trained.run_id).data
    assert (record.params["cell"], record.params["cells.lstm.forget_bias"]) == ("lstm+outer", "1")
    assert record.metrics["model/state_size"] == trained.metrics["model/state_size"] == 2 * 6 + 2 * 3 * 3 + 2 * 6
    assert record.tags["scan"] == "native" and "gates/layer1/write/mean" in record.metrics


def test_a_users_cell_in_the_mix_needs_trust_and_resumes_bit_for_bit(here, trained):
    stopped = here.train(*KEYS, "trainer.max_steps=5")
    assert "trust=true" in here.refusal("evaluate", f"run={stopped.run_id}")
    assert "trust=true" in here.refusal("train", f"rerun={stopped.run_id}", "cells.lstm.forget_bias=2")
    resumed = here.command("train", f"resume={stopped.run_id}", "trainer.max_steps=12", "trust=true")
    assert essence(here, resumed)["last"] == without_curves(essence(here, trained))["last"]


def test_a_rerun_refuses_a_key_of_a_cell_that_the_run_lacks(here, trained):
    again = f"rerun={trained.run_id}", "trust=true"
    assert "cells.lstn.forget_bias" in here.refusal("train", *again, "cells.lstn.forget_bias=2")
    assert "cells.lstm.forget_bias" in here.refusal("train", *again, "cell=lstm", "cells.lstm.forget_bias=2")


def test_a_rerun_with_one_cell_for_all_keeps_the_layers(here, trained):
    again = here.train(f"rerun={trained.run_id}", "cell=lstm", "trainer.max_steps=1", "trust=true")
    assert again.metrics["model/state_size"] == 2 * (2 * 6)


@pytest.mark.parametrize(
    ("keys", "choice", "kinds"),
    [("cell=gru", "gru", ["GRU", "GRU"]), ("model.cells=[lstm,gru]", "lstm+gru", ["LSTM", "GRU"])],
)
def test_cells_that_are_typed_win_over_a_language_models_mix(here, trained, keys, choice, kinds):
    config = classifier_from(here, trained, keys)
    assert config.choices["cell"] == choice
    assert [type(config.cell(6, layer)).__name__ for layer in range(len(config.model.widths))] == kinds


def test_a_classifier_is_named_for_the_mix_that_it_takes(here):
    source = here.train("data=text", "data.train=text.txt", "model.cells=[lstm,gru]", "trainer.max_steps=1")
    config = classifier_from(here, source)
    assert (config.choices["cell"], config.model.cells) == ("lstm+gru", ["lstm", "gru"])


def classifier_from(here, source, *keys):
    keys = "+exp=classify", "data.train=pets.csv", "data.target=pet", f"init_from={source.run_id}", *keys
    composed = compose("train", [*keys, f"tracking.uri={here.uri}"])
    return like_language_model(Config(composed.values, composed.choices), typed_keys(keys))


def test_streams_the_served_model_and_an_export_agree_with_the_steps(here, trained, monkeypatch):
    model, text = seqexp.load(trained.run_id, here.uri, trust=True), "the cat sat the dog ran off the cat"
    (whole,) = model.predict([text])
    first = model.stream()
    parts = [first.feed("the cat sat the "), model.stream(first.state).feed("dog ran off the cat ")]
    np.testing.assert_allclose(np.concatenate(parts), whole[: sum(map(len, parts))], atol=1e-5)
    assert len(model.generate("the cat", length=5, temperature=0).split()) >= 3

    monkeypatch.setenv("SEQEXP_TRUST", "true")
    served = mlflow.pyfunc.load_model(str(here.artifacts(trained.run_id) / "model"))
    pd.testing.assert_frame_equal(served.predict(pd.DataFrame({"text": [text]})), model.predict_table([text]))

    assert "model.cells" in here.refusal("export", f"run={trained.run_id}", "trust=true")
    here.command("export", f"run={trained.run_id}", "trust=true", "format=saved_model", "output=exported")
    described = json.loads(next((here.folder / "exported").glob("*.json")).read_text())
    assert described["state"] == ["layer0/hidden", "layer0/memory", "layer1/memory", "layer1/convolution"]


def test_the_explorer_shows_each_layers_own_gates(here, trained, browser):
    outcome = here.command("analyze", f"run={trained.run_id}", "trust=true")
    units = pd.read_csv(outcome.folder / "units.csv")
    assert units.groupby("layer")["write_low"].count().tolist() == [0, 6]
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.goto((outcome.folder / "explorer.html").as_uri())
    assert page.locator("#gate button").all_inner_texts() == ["write", "cell_output", "memory"]
    page.select_option("#layer", "layer0")
    assert "forget" in page.locator("#gate button").all_inner_texts() and not errors
    page.close()


def test_print_works_in_an_eager_run_which_learns_the_same(here, trained):
    printing = (
        Path(outer_cell.__file__).read_text().replace("key = tf.where(", "print(valid.numpy().shape); key = tf.where(")
    )
    here.write("mine/printing.py", printing)
    keys = *KEYS, "cells.outer._target_=printing.Outer", "trainer.max_steps=12", "trainer.scan=eager"
    eager = here.command("train", *keys, "tracking.figures=false")
    assert eager.out.count("(6, 2)") == 12
    assert eager.metrics["valid/loss"] == pytest.approx(trained.metrics["valid/loss"], 1e-3)


def test_a_sweep_takes_mixes_and_its_winner_trains_again(here):
    keys = "data=text", "data.train=text.txt", "model.hidden=4", "trainer.max_steps=1", "tracking.figures=false"
    swept = here.command("train", "-m", *keys, "model.cells=[gru],[gru,min_gru]", "cells.gru.convolution=2")
    runs = [run.data.params for run in here.runs() if run.data.params["cell"].startswith("gru")]
    assert sorted((run["cell"], run["cells.gru.convolution"]) for run in runs) == [("gru", "2"), ("gru+min_gru", "2")]
    folder = next(swept.folder.rglob("winner.yaml")).parents[1]
    again = compose("train", ["+exp=winner"], str(folder))
    assert Config(again.values, again.choices).cell(4).convolution == 2


def test_an_experiments_keys_win_over_the_options_and_go_with_the_mix(tmp_path):
    (tmp_path / "exp").mkdir()
    lines = "# @package _global_", "model: {cells: [gru, lstm], layers: 3}", "cells: {lstm: {forget_bias: 2}}"
    (tmp_path / "exp" / "mix.yaml").write_text("\n".join(lines))

    def cells(*overrides):
        composed = compose("train", ["+exp=mix", *overrides], str(tmp_path))
        config = Config(composed.values, composed.choices).check()
        return [config.cell(4, layer) for layer in range(len(config.model.widths))]

    assert cells() == [seqexp.nn.GRU(4), seqexp.nn.LSTM(4, 2), seqexp.nn.GRU(4)]
    assert cells("cells.lstm.forget_bias=3")[1].forget_bias == 3
    assert cells("model.cells=null", "cell=lstm") == [seqexp.nn.LSTM(4)] * 3


def test_an_experiments_keys_of_the_cell_hold_for_each_of_a_mix():
    cells = compose("train", ["+exp=mqar", "model.cells=[attention,gru]", "cells.gru.convolution=2"]).values["cells"]
    assert (cells["attention"]["convolution"], cells["gru"]["convolution"]) == (4, 2)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("cell=[gru,lstm]", "model.cells=[gru,lstm]"),
        ("cell=gru model.cells=[gru,lstm]", "model.cells=null"),
        ("cell.convolution=2 model.cells=[gru,lstm]", "cells.gru.convolution"),
        ("cells.lstn.forget_bias=2 model.cells=[gru,lstm]", "cells.lstn.forget_bias"),
        ("cells.gru.forget_bias=2 model.cells=[gru,lstm]", "cells.gru.forget_bias"),
        ("model.cells=[gru,lstn]", "lstn"),
        ("model.cells=[gru,lstm,gru] model.layers=2", "model.layers=3"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(here, keys, named):
    assert named in here.refusal("train", "data=text", "data.train=text.txt", *keys.split())
