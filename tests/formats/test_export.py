import ast
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from seqexp.backend.runtime import tf
from seqexp.errors import RunError
from seqexp.formats import ascend, onnx_graph, saved_model, signature
from seqexp.nn.cells import GRU, LSTM, DynamicGRUV2Cell
from tests import equations, models

SMALL = ["model.hidden=6", "batching.size=4", "batching.window=8", "trainer.max_steps=6"]
TEXT = "the cat sat on the café\nand a dog ran to the cat\n" * 10
ENCODINGS = {
    "text": models.words("<eos>", "<unk>", "a", "b", "c"),
    "classes": models.classes("xy", "abc"),
    "forecast": models.numbers("xy", "xy", horizon=3),
    "regression": models.numbers("x", ["label"]),
}
OWN_CELL = """
from seqexp.nn import Cell
from seqexp.nn import Step
from seqexp.nn import Weight
from seqexp.backend.runtime import tf

class Elman(Cell):
    def weights(self, inputs):
        size = self.size
        return {"weight_input": Weight((inputs, size)), "bias_input": Weight((size,)), "back": Weight((size, size))}

    def step(self, projected, state, product):
        hidden = tf.tanh(projected + product("back", state[0]))
        return Step(hidden, (hidden,), {})
"""


@pytest.fixture(scope="module")
def words(module_workspace):
    """Two layers of the device's cell, tied, with a learned initial state."""
    module_workspace.write("words.txt", TEXT)
    data = ["data=text", *(f"data.{split}=words.txt" for split in ("train", "valid", "test"))]
    model = ["cell=dynamic_gru_v2", "model.layers=2", "model.tied=true", "carry.initial=learned", "optim.lr=0.1"]
    return module_workspace.train(*data, *model, *SMALL)


@pytest.fixture(scope="module")
def series(module_workspace):
    """A forecast by cell=gru, of a small signal on a large offset."""
    splits = dict(zip(("train", "valid", "test"), 1e6 + np.sin(np.arange(240.0)).reshape(3, 2, 20, 2), strict=True))
    for split, values in splits.items():
        np.save(module_workspace.folder / f"{split}.npy", values)
    data = ["data=npy", *(f"data.{split}={split}.npy" for split in splits)]
    return module_workspace.train(*data, "cell=gru", "carry=stateless", *SMALL, "batching.window=20"), splits["test"]


@pytest.fixture(scope="module")
def for_npu(module_workspace, words):
    module_workspace.command("export", f"run={words.run_id}", "format=ascend", "gate_order=rzh", "output=npu")
    return module_workspace.folder / "npu"


def described(folder):
    return json.loads((folder / "model.json").read_text())


def perplexity(folder, run):
    """As a user would find it: from the exported files alone, window by window."""
    about = described(folder)
    ids = np.array([about["vocabulary"]["tokens"].index(word) for word in TEXT.replace("\n", " <eos> ").split()])
    state, losses = np.float32(about["initial_state"]), []
    for at in range(0, len(ids) - 1, 40):
        window = ids[at : at + 41]
        logits, state = run(window[:-1, None], state)
        losses += [np.log(np.exp(row).sum()) - row[id] for row, id in zip(logits[:, 0], window[1:], strict=True)]
    return np.exp(np.mean(losses))


def test_onnx_gives_the_runs_perplexity_window_by_window(module_workspace, words):
    outcome = module_workspace.command("export", f"run={words.run_id}", "format=onnx", "output=données/to onnx")
    folder = module_workspace.folder / "données/to onnx"
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    found = perplexity(folder, lambda inputs, state: session.run(None, {"inputs": inputs, "state": state}))
    assert found == pytest.approx(words.metrics["test/perplexity"], rel=1e-5)
    assert np.any(described(folder)["initial_state"])
    assert sorted(path.name for path in folder.iterdir()) == sorted(outcome.result["files"])
    assert outcome.result["difference"] < 1e-5 and not outcome.err


def test_the_scaling_goes_with_it_and_the_user_is_warned_of_ascend_and_of_resets(module_workspace, series):
    trained, values = series
    outcome = module_workspace.command("export", f"run={trained.run_id}")
    folder = Path(outcome.result["output"])
    about = described(folder)
    inputs = (values.swapaxes(0, 1) - about["input_scale"]["mean"]) / about["input_scale"]["deviation"]
    given = {"inputs": np.float32(inputs), "state": np.float32(about["initial_state"]).repeat(2, axis=1)}
    outputs, _ = onnxruntime.InferenceSession(folder / "model.onnx").run(None, given)
    forecast = outputs * np.array(about["target_scale"]["deviation"]) + about["target_scale"]["mean"]
    rmse = np.sqrt(np.mean((forecast[:-1] - values.swapaxes(0, 1)[1:]) ** 2))
    assert rmse == pytest.approx(trained.metrics["test/rmse"], rel=1e-5)
    assert "cell=dynamic_gru_v2" in outcome.err and "carry=stateless" in outcome.err
    assert "cell=dynamic_gru_v2" in onnx.load(folder / "model.onnx").doc_string


@pytest.mark.parametrize(
    ("format", "cell", "task", "tied"),
    [
        (onnx_graph, GRU(4), "text", False),
        (onnx_graph, LSTM(4, forget_bias=0.7), "classes", False),
        (onnx_graph, DynamicGRUV2Cell(4, "rzh"), "forecast", False),
        (onnx_graph, LSTM(4), "regression", False),
        (saved_model, LSTM(4, forget_bias=0.7), "text", True),
        (ascend, DynamicGRUV2Cell(4, "rzh"), "classes", False),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_an_export_computes_the_cells_equations(tmp_path, format, cell, task, tied):
    model = models.model_of(lambda size: cell, ENCODINGS[task], hidden=4, layers=2, tied=tied, init_scale=1.0)
    format.write(model, tmp_path, {"warnings": [], "gate_order": "zrh"})
    inputs, state = signature.sample(model, 7, 3)
    outputs, next_state = format.read(tmp_path)(inputs, state)

    step = {GRU: equations.gru, LSTM: equations.lstm, DynamicGRUV2Cell: equations.dynamic_gru_v2}[type(cell)]
    weights, options = (
        model.get_weights(),
        {key: value for key, value in vars(cell).items() if key not in ("size", "convolution")},
    )
    hidden, states = list(weights["embedding"][inputs] if task == "text" else inputs), np.split(state, 2)
    for layer in range(2):
        own = {name: weights[f"layer{layer}/{name}"] for name in cell.weights(1)}
        for t, x in enumerate(hidden):
            hidden[t], states[layer], _ = step(x, states[layer], own, **options)
    head = weights["embedding" if tied else "head/weight"]
    np.testing.assert_allclose(outputs, hidden @ head.T + weights["head/bias"], atol=1e-5)
    np.testing.assert_allclose(next_state, np.concatenate(states), atol=1e-5)
    if format is onnx_graph:
        kinds = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
        assert kinds.count("LSTM" if isinstance(cell, LSTM) else "GRU") == 2


def test_a_users_cell_is_refused_by_onnx_and_its_saved_model_loads_without_seqexp(workspace):
    workspace.write("exported_cell.py", OWN_CELL)
    workspace.write("own/cell/elman.yaml", "_target_: exported_cell.Elman\n")
    workspace.write("words.txt", TEXT)
    data = ["data=text", *(f"data.{split}=words.txt" for split in ("train", "valid", "test"))]
    trained = workspace.train("--config-dir=own", "cell=elman", *data, *SMALL)
    assert "format=saved_model" in workspace.refusal("export", "run=last", "format=onnx", "output=served")
    assert "trust=true" in workspace.refusal("export", "run=last", "format=saved_model", "output=served")
    assert not list(workspace.folder.glob("served")) + list(workspace.folder.glob(".unfinished*"))
    workspace.command("export", "run=last", "format=saved_model", "output=served", "trust=true")
    folder = workspace.folder / "served"
    loaded = tf.saved_model.load(str(folder))
    found = perplexity(folder, lambda *given: [loaded(*given)[name].numpy() for name in ("outputs", "next_state")])
    assert found == pytest.approx(trained.metrics["test/perplexity"], rel=1e-5)
    # Only such a node could call back into Python.
    assert b"PyFunc" not in (folder / "saved_model.pb").read_bytes()


def test_a_forecaster_is_refused_with_the_task_that_exports(module_workspace, series):
    data = ["data=npy", *(f"data.{split}={split}.npy" for split in ("train", "valid", "test"))]
    keys = [*data, "data.target=f0", "task.horizon=2", *SMALL, "trainer.max_steps=1"]
    forecaster = module_workspace.train(*keys, "trainer.refit=false")
    plain = module_workspace.train(*keys, "task=next_step", "cell=dynamic_gru_v2")
    for format in ("format=onnx", "format=ascend"):
        assert "task=next_step" in module_workspace.refusal("export", f"run={forecaster.run_id}", format)
        assert module_workspace.command("export", f"run={plain.run_id}", format).result["difference"] < 1e-5


def test_a_missing_extra_is_named(module_workspace, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert ".[onnx]" in module_workspace.refusal("export", f"run={words.run_id}")


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["format=ascend"], "cell=dynamic_gru_v2"),
        (["gate_order=rzh"], "format=ascend"),
        (["format=tflite"], "saved_model"),
        (["output=test.npy"], "output="),
        (["output=test.npy/below"], "output="),
    ],
)
def test_an_export_with_no_meaning_is_refused(module_workspace, series, arguments, cure):
    assert cure in module_workspace.refusal("export", f"run={series[0].run_id}", *arguments)


@pytest.mark.parametrize("fault", [0.01, np.nan])
def test_an_export_that_fails_its_check_leaves_nothing(module_workspace, words, monkeypatch, fault):
    right = onnx_graph.reorder
    monkeypatch.setattr(onnx_graph, "reorder", lambda *given: {k: v + fault for k, v in right(*given).items()})
    outcome = module_workspace.command("export", f"run={words.run_id}", "output=faulty/onnx", status=1)
    assert "`outputs`" in outcome.err
    assert not [*module_workspace.folder.glob("faulty"), *module_workspace.folder.glob(".unfinished*")]


def test_the_weights_have_the_vendors_names_in_the_order_asked_for(module_workspace, words, for_npu):
    trained = np.load(module_workspace.artifacts(words.run_id) / "weights/best.npz")
    exported = np.load(for_npu / "weights.npz")
    for name in ("weight_input", "weight_hidden", "bias_input", "bias_hidden"):
        z, r, h = np.split(trained[f"layer1/{name}"], 3, axis=-1)
        np.testing.assert_array_equal(exported[f"layer1/dynamicgruv2/{name}"], np.concatenate([r, z, h], -1))
    assert exported["gate_order"] == described(for_npu)["gate_order"] == "rzh"


def run_script(folder, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["run_on_ascend.py", *arguments])
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(folder / "run_on_ascend.py"), run_name="__main__")
    return ending.value.code


def test_without_the_adapter_the_script_says_so_and_offers_the_plain_equations(for_npu, monkeypatch, capsys):
    assert run_script(for_npu, monkeypatch) == 2
    said = capsys.readouterr()
    assert "npu_device" in said.err and "--plain" in said.err and "has not run on an NPU" in said.out
    assert run_script(for_npu, monkeypatch, "--plain", "--dtype=float16") == 0


def test_the_script_and_the_check_notice_wrong_weights(for_npu, tmp_path, monkeypatch):
    shutil.copytree(for_npu, tmp_path, dirs_exist_ok=True)
    np.savez(tmp_path / "weights.npz", **dict(np.load(for_npu / "weights.npz")) | {"gate_order": "zrh"})
    assert run_script(tmp_path, monkeypatch, "--plain") == 1
    with pytest.raises(RunError, match="outputs"):
        ascend.read(tmp_path)


@pytest.mark.parametrize(
    ("script", "others"),
    [("run_on_ascend.py", {"npu_device", "npu_bridge"}), ("train_on_ascend.py", {"run_on_ascend"})],
)
def test_the_scripts_are_python_3_7_and_import_nothing_of_ours(script, others):
    nodes = list(ast.walk(ast.parse(Path(ascend.__file__).with_name(script).read_text(), feature_version=(3, 7))))
    modules = {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"numpy", "tensorflow", *others}


def test_device_arithmetic_rounds_each_factor_and_is_logged_apart(module_workspace, words):
    weights = np.load(module_workspace.artifacts(words.run_id) / "weights/best.npz")
    weights = {name: weights[name].astype(float) for name in weights}
    tokens = json.loads((module_workspace.artifacts(words.run_id) / "run.json").read_text())["encoding"]["vocabulary"]
    ids = np.array([tokens["tokens"].index(word) for word in TEXT.replace("\n", " <eos> ").split()])

    def product(left, name):
        return left.astype(np.float16).astype(float) @ weights[name].astype(np.float16).astype(float)

    hidden = weights["embedding"][ids[:-1]]
    for layer in ("layer0", "layer1"):
        h = weights[f"{layer}/initial_hidden"]
        for t, x in enumerate(hidden):
            xz, xr, xh = np.split(product(x, f"{layer}/weight_input") + weights[f"{layer}/bias_input"], 3)
            hz, hr, hh = np.split(product(h, f"{layer}/weight_hidden") + weights[f"{layer}/bias_hidden"], 3)
            new = np.tanh(xh + equations.sigmoid(xr + hr) * hh)
            hidden[t] = h = new + equations.sigmoid(xz + hz) * (h - new)
    logits = hidden @ weights["embedding"].T + weights["head/bias"]
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), ids[1:]])

    found = module_workspace.command("evaluate", f"run={words.run_id}", "arithmetic=device").metrics["test/loss"]
    assert abs(found - expected) < abs(words.metrics["test/loss"] - expected) / 5
    logged = module_workspace.client.get_run(words.run_id).data.metrics
    assert logged["evaluate-arithmetic_device/test/loss"] == found != logged["test/loss"]


def test_init_from_takes_the_layers_back_and_names_what_it_leaves(module_workspace, words, for_npu):
    data = ["data=text", *(f"data.{split}=words.txt" for split in ("train", "valid", "test"))]
    common = [*data, "cell=dynamic_gru_v2", "model.layers=2", *SMALL, "init_from=npu/weights.npz"]
    outcome = module_workspace.train(*common, "trainer.max_steps=1", "optim.lr=1e-9")
    before, after = (np.load(module_workspace.artifacts(run.run_id) / "weights/best.npz") for run in (words, outcome))
    for name in ("layer0/weight_input", "layer0/bias_input", "layer1/weight_hidden", "layer1/bias_hidden"):
        np.testing.assert_allclose(after[name], before[name], atol=1e-6)
    assert abs(after["embedding"] - before["embedding"]).max() > 0.1
    assert "embedding, head/weight, head/bias" in outcome.err
    runs = len(module_workspace.runs())
    assert "model.layers=2" in module_workspace.refusal("train", *common, "model.layers=1")
    assert "(18,)" in module_workspace.refusal("train", *common, "model.hidden=5")
    assert "cell=dynamic_gru_v2" in module_workspace.refusal("train", *data, "init_from=npu")
    assert len(module_workspace.runs()) == runs
