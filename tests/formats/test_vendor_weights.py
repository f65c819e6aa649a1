import json

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.errors import UserError
from seqexp.formats.vendor_weights import CELL, names_a_file, read_layers, read_model
from seqexp.nn import DynamicGRUV2
from tests.conftest import ROOT

SHAPES = {"weight_input": (3, 6), "weight_hidden": (2, 6), "bias_input": (6,), "bias_hidden": (6,)}


def weights(pattern="{}", seed=0):
    rng = np.random.default_rng(seed)
    return {pattern.format(name): rng.normal(size=shape).astype(np.float16) for name, shape in SHAPES.items()}


def assert_loads(path, seed=0, **options):
    layer = DynamicGRUV2(2, tf.float32)
    layer.load_weights(path, **options)
    for name, weight in weights(seed=seed).items():
        np.testing.assert_array_equal(getattr(layer, name), weight)


@pytest.mark.parametrize("pattern", ["{}", "dynamicgruv2/{}", "model/dynamic_gruv2/dynamicgruv2/{}:0", "gru.{}"])
def test_the_weights_are_found_by_their_endings(tmp_path, pattern):
    others = weights("dynamicaugru/{}", 1) | weights("dynamicgruv2/{}/Adam", 2) | {"dense/bias_input": np.ones(2)}
    stored = {name: np.asfortranarray(weight, ">f8") for name, weight in weights(pattern).items()}
    np.savez_compressed(tmp_path / "w.npz", **others, **stored)
    assert_loads(tmp_path / "w.npz")


def test_a_checkpoint_of_tensorflow_1_is_read_by_any_of_its_names_after_a_move(tmp_path):
    for step in (1, 2):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            for name, weight in weights("net/dynamicgruv2/{}", seed=step).items():
                tf.compat.v1.Variable(weight, name=name)
            session.run(tf.compat.v1.global_variables_initializer())
            tf.compat.v1.train.Saver().save(session, str(tmp_path / "first/model.ckpt"), step)
    folder = (tmp_path / "first").rename(tmp_path / "moved [1]")
    for ending in ("", ".index", ".meta", ".data-00000-of-00001"):
        assert_loads(folder / f"model.ckpt-1{ending}", seed=1)
    for latest in (folder, folder / "checkpoint"):
        assert_loads(latest, seed=2)
    (folder / "model.ckpt-1.data-00000-of-00001").write_bytes(b"short")
    with pytest.raises(UserError, match=r"model\.ckpt-1"):
        assert_loads(folder / "model.ckpt-1")


def test_an_object_checkpoint_and_a_saved_model_are_read(tmp_path):
    module = tf.Module()
    for name, weight in weights("dynamicgruv2/{}").items():
        setattr(module, name, tf.Variable(weight))
    assert_loads(tf.train.Checkpoint(gru=module).save(str(tmp_path / "object")))
    layer = DynamicGRUV2(2, tf.float16)
    layer.load_weights(tmp_path)
    tf.saved_model.save(layer, str(tmp_path / "served"))
    assert_loads(tmp_path / "served")


def test_a_recorded_gate_order_is_converted(tmp_path):
    np.savez(tmp_path / "w.npz", gate_order="rzh", **{k: v[..., [2, 3, 0, 1, 4, 5]] for k, v in weights().items()})
    assert_loads(tmp_path / "w.npz")


def test_several_operators_are_layers_in_their_numbers_order_or_as_chosen(tmp_path):
    path, scopes = tmp_path / "w.npz", ["gru", "gru_2", "gru_10"]
    np.savez(path, **{k: v for at in (2, 0, 1) for k, v in weights(scopes[at] + "/dynamicgruv2/{}", at).items()})
    for chosen, seeds in (("", [0, 1, 2]), (":gru_10,gru", [2, 0])):
        found = read_layers(f"{path}{chosen}", {"_target_": CELL}, len(seeds))
        for layer, seed in enumerate(seeds):
            np.testing.assert_array_equal(found[f"layer{layer}/bias_input"], weights(seed=seed)["bias_input"])
    assert_loads(path, seed=1, scope="gru_2")
    with pytest.raises(UserError, match="scope="):
        assert_loads(path)


@pytest.mark.parametrize("second", ["dynamicgruv2/{}_1", "dynamicgruv2_1/{}", "dynamicgruv2/{}_1:0"])
def test_a_second_operator_is_found_whether_its_scope_or_its_weights_are_numbered(tmp_path, second):
    path = tmp_path / "w.npz"
    np.savez(path, **weights(second, 1), **weights("dynamicgruv2/{}"), **weights(second + "/Adam_1", 2))
    found = read_layers(str(path), {"_target_": CELL}, 2)
    np.testing.assert_equal(found, weights("layer0/{}") | weights("layer1/{}", 1))
    with pytest.raises(UserError, match=r"model\.layers=2"):
        read_layers(str(path), {"_target_": CELL}, 1)


@pytest.mark.parametrize(
    ("stored", "named"),
    [
        (weights() | dict(list(weights("upper/{}").items())[:3]), "upper lacks bias_hidden"),
        (weights("gru_1/{}") | weights("gru/{}_1"), "gru/weight_input_1"),
        ({"kernel": np.ones(3)}, "kernel"),
        ({"weight_input": np.ones((3, 6))}, "weight_hidden, bias_input, bias_hidden"),
        ({name: weight.T for name, weight in weights().items()}, r"\(6, 3\)"),
        ({name: np.ones((1, 3) if "weight" in name else 3) for name in SHAPES}, "hidden_size=1"),
        (weights() | {"bias_input": np.full(6, np.nan)}, "bias_input"),
        (weights() | {"bias_input": np.full(6, "a")}, "bias_input"),
        (weights() | {"bias_input": np.full(6, 1e6)}, "float16"),
        (weights() | {"bias_input": np.full(6, print)}, r"w\.npz"),
        (weights() | {"gate_order": "hzr"}, "hzr"),
        (b"PK\x03\x04 cut short", r"w\.npz"),
        (None, r"w\.npz"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_the_layer_stays_as_it_was(tmp_path, stored, named):
    path, layer = tmp_path / "w.npz", DynamicGRUV2(2, tf.float16)
    if isinstance(stored, dict):
        np.savez(path, **stored)
    elif stored:
        path.write_bytes(stored)
    with pytest.raises(UserError, match=named):
        layer.load_weights(path)
    assert not layer.weights


def test_what_an_earlier_releases_script_trained_comes_back_with_its_encoding(tmp_path):
    manifests = sorted((ROOT / "tests/fixtures/format_2").glob("*/run.json"))
    assert manifests
    for manifest in manifests:
        stored = json.loads(manifest.read_text("utf-8"))["encoding"]
        about = json.dumps({"encoding": stored, "learned_initial": False})
        np.savez(tmp_path / "trained.npz", seqexp=np.array(about.encode()), **weights())
        encoding, _ = read_model(str(tmp_path / "trained.npz"), {"_target_": CELL}, 1)
        assert list(encoding.features) == stored["features"]
        assert encoding.to_json()["input_scale"] == stored["input_scale"]
        assert list(encoding.vocabulary.tokens if encoding.vocabulary else []) == (stored["vocabulary"] or {}).get(
            "tokens", []
        )


def test_a_run_is_told_from_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("last", "ckpt.index"):
        (tmp_path / name).touch()
    assert [name for name in ("last", "12e4", "typo", "./last", "ckpt", "w.npz") if names_a_file(name)] == [
        "./last",
        "ckpt",
        "w.npz",
    ]
