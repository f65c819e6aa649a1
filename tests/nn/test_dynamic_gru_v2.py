import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from compare_dynamic_gru_v2 import LENGTHS, by_keras, by_numpy, by_onnxruntime, case, difference, layer_with

from seqexp.backend.runtime import tf
from seqexp.errors import UserError
from seqexp.formats.vendor_weights import CELL, NAMES, read_layers
from seqexp.nn import DynamicGRUV2

ORDERS = ["zrh", "rzh"]


def test_the_vendors_example_runs_and_the_import_leaves_tensorflow_as_it_was():
    program = """
import os
import tensorflow as tf
before = dict(os.environ), tf.get_logger().level
from seqexp.nn import DynamicGRUV2
tf.config.threading.set_inter_op_parallelism_threads(1)  # refused once TensorFlow has started
gru = DynamicGRUV2(hidden_size=16, dtype=tf.float16, is_training=False)
results = gru(tf.random.normal((25, 64, 128)), seq_length=None, init_h=None)
assert [(result.shape, result.dtype) for result in results] == [((25, 64, 16), tf.float16)] * 6
assert (dict(os.environ), tf.get_logger().level) == before
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=env)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("peer", [by_numpy, by_keras, by_onnxruntime])
def test_the_layer_matches_its_peers_at_every_length(peer, order):
    assert difference(peer, order) < 1e-5


def test_without_lengths_or_state_it_runs_every_step_from_zeros():
    weights, inputs, first = case()
    expected = by_numpy(weights, "zrh", inputs, np.full(len(LENGTHS), len(inputs)), np.zeros_like(first))
    for name, result in layer_with(weights)(inputs)._asdict().items():
        np.testing.assert_allclose(result, expected[name], atol=1e-5)


def test_float16_rounds_the_factors_and_accumulates_in_float32():
    weights, inputs, first = case()
    results = layer_with(weights, dtype=tf.float16)(inputs, LENGTHS, first)

    def half(values):
        return values.astype(np.float16).astype(np.float64)

    w, state = {name: half(weight) for name, weight in weights.items()}, half(first)
    for step in half(inputs):
        xz, xr, xh = np.split(step @ w["weight_input"] + w["bias_input"], 3, -1)
        hz, hr, hh = np.split(half(state) @ w["weight_hidden"] + w["bias_hidden"], 3, -1)
        new = np.tanh(xh + hh / (1 + np.exp(-xr - hr)))
        state = new + (state - new) / (1 + np.exp(-xz - hz))
    assert np.mean(results.y[-1, -1].numpy() == state[-1].astype(np.float16)) > 0.8
    assert 1e-5 < difference(by_numpy, "zrh", tf.float16) < 5e-3


def gradients(layer, inputs, first, loss=lambda results: tf.reduce_sum(tf.sin(results.y))):
    inputs, first = tf.convert_to_tensor(inputs), tf.convert_to_tensor(first)
    with tf.GradientTape() as tape:
        tape.watch([inputs, first])
        total = loss(layer(inputs, LENGTHS, first))
    return tape.gradient(total, [*layer.weights, inputs, first], unconnected_gradients="zero")


@pytest.mark.parametrize(
    ("order", "dtype", "in_graph", "tolerance"),
    [("zrh", tf.float32, False, 1e-4), ("rzh", tf.float32, True, 1e-4), ("zrh", tf.float16, False, 1e-2)],
)
def test_gradients_match_finite_differences(order, dtype, in_graph, tolerance):
    weights, inputs, first = case()
    found = (tf.function(gradients) if in_graph else gradients)(layer_with(weights, order, dtype), inputs, first)
    point = {name: value.astype(float) for name, value in (weights | {"inputs": inputs, "first": first}).items()}

    def loss(at):
        return np.sin(by_numpy(at, order, at["inputs"], LENGTHS, at["first"])["y"]).sum()

    for (name, value), gradient in zip(point.items(), found, strict=True):
        step = 1e-6 * np.random.default_rng(0).normal(size=value.shape)
        slope = (loss(point | {name: value + step}) - loss(point | {name: value - step})) / 2e-6
        gradient = np.asarray(gradient, float)
        assert abs(np.sum(gradient * step) / 1e-6 - slope) < tolerance * np.linalg.norm(gradient), name


def test_as_on_the_device_only_y_and_the_last_output_h_have_a_gradient():
    weights, inputs, first = case()
    layer = layer_with(weights)
    of_y = gradients(layer, inputs, first, lambda results: tf.reduce_sum(results.y[-1]))
    of_the_rest = gradients(layer, inputs, first, lambda results: tf.reduce_sum(results[1:]))
    for found, other in zip(of_y, of_the_rest, strict=True):
        assert np.any(found)
        np.testing.assert_allclose(found, other, atol=1e-6)


def test_padding_reaches_neither_y_nor_the_gradient():
    weights, inputs, first = case()
    padded = np.where(
        (np.arange(len(inputs))[:, None] < LENGTHS)[..., None], inputs, np.resize(np.float32([np.nan, np.inf]), 128)
    )
    layer = layer_with(weights)
    np.testing.assert_array_equal(layer(padded, LENGTHS, first).y, layer(inputs, LENGTHS, first).y)
    for found, other in zip(gradients(layer, padded, first), gradients(layer, inputs, first), strict=True):
        np.testing.assert_array_equal(found, other)


def test_one_graph_makes_the_weights_and_takes_any_length_and_batch():
    _, inputs, _ = case()
    layer = DynamicGRUV2(16, "float32")
    specs = [tf.TensorSpec((None, None, inputs.shape[-1])), tf.TensorSpec((None,), tf.int32)]
    graph = tf.function(lambda *given: layer(*given), input_signature=specs)
    for steps in (1, 5):
        given = inputs[:steps, : steps + 1], LENGTHS[: steps + 1]
        np.testing.assert_allclose(graph(*given), layer(*given), atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="seq_length"):
        graph(inputs[:2], LENGTHS)


def test_the_weights_have_the_vendors_names_shapes_and_range():
    layer = DynamicGRUV2(64, np.float32, name="gru")
    layer.build((None, None, 7))
    shapes = {"weight_input": (7, 192), "weight_hidden": (64, 192), "bias_input": (192,), "bias_hidden": (192,)}
    assert {weight.path: weight.shape for weight in layer.trainable_variables} == {
        f"gru/dynamicgruv2/{name}": shape for name, shape in shapes.items()
    }
    for name in shapes:
        values = getattr(layer, name).numpy()
        assert -1 / 8 <= values.min() < -0.1 and 0.1 < values.max() <= 1 / 8


def values_of(layer):
    return [getattr(layer, name).numpy() for name in NAMES]


def assert_holds(path, layers):
    """The file gives `init_from` these layers' values, in this order."""
    found = read_layers(str(path), {"_target_": CELL}, len(layers))
    np.testing.assert_equal([[found[f"layer{at}/{name}"] for name in NAMES] for at in range(len(layers))], layers)


def test_two_layers_train_in_a_keras_model_whose_file_starts_a_run_that_exports_both(workspace):
    keras.utils.set_random_seed(0)
    layers = [DynamicGRUV2(4, tf.float32) for _ in range(2)]
    inputs = keras.Input((None, 2))
    hidden = layers[1](layers[0](keras.ops.transpose(inputs, (1, 0, 2))).y).y
    model = keras.Model(inputs, keras.ops.transpose(hidden, (1, 0, 2)))
    model.compile(keras.optimizers.Adam(0.05), "mse")
    x = np.random.default_rng(0).normal(size=(16, 6, 2))
    before = [values_of(layer) for layer in layers]
    losses = model.fit(x, np.tanh(np.tile(x, 2)), batch_size=2, epochs=5, verbose=0).history["loss"]
    after = [values_of(layer) for layer in layers]
    assert losses[-1] < losses[0] / 2
    for old, new in zip(before, after, strict=True):
        assert all(abs(a - b).max() > 0.01 for a, b in zip(old, new, strict=True))
    model.save(workspace.folder / "stack.keras")
    np.testing.assert_array_equal(keras.saving.load_model(workspace.folder / "stack.keras")(x), model(x))
    checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer)
    assert_holds(checkpoint.save(str(workspace.folder / "object")), after)

    np.save(workspace.folder / "x.npy", x)
    keys = "data=npy data.train=x.npy cell=dynamic_gru_v2 model.layers=2 model.hidden=4 trainer.max_steps=1"
    workspace.train(*keys.split(), "init_from=stack.keras", "optim.lr=1e-9")
    workspace.command("export", "run=last", "format=ascend", "output=npu")
    exported = np.load(workspace.folder / "npu/weights.npz")
    for at, values in enumerate(after):
        for name, value in zip(NAMES, values, strict=True):
            np.testing.assert_allclose(exported[f"layer{at}/dynamicgruv2/{name}"], value, atol=1e-6)


def test_a_subclassed_models_layers_come_in_the_order_of_their_calls_and_not_of_their_names(tmp_path):
    class Stack(keras.Model):
        def __init__(self):
            super().__init__()
            self.decoder, self.encoder = DynamicGRUV2(2, tf.float32), DynamicGRUV2(2, tf.float32)

        def call(self, inputs):
            return self.decoder(self.encoder(inputs, [1, 3]).y).y

    model, again, x = Stack(), Stack(), tf.ones((3, 2, 2))
    expected = model(x)
    model.save_weights(tmp_path / "stack.weights.h5")
    assert_holds(tmp_path / "stack.weights.h5", [values_of(model.encoder), values_of(model.decoder)])
    again(keras.KerasTensor(x.shape))
    again.load_weights(tmp_path / "stack.weights.h5")
    np.testing.assert_array_equal(again(x), expected)


def test_a_module_that_holds_the_layer_finds_its_variables():
    module = tf.Module()
    module.gru = DynamicGRUV2(2, tf.float32)
    with tf.GradientTape() as tape:
        y = module.gru(tf.ones((3, 1, 2))).y
    assert [bool(np.any(gradient)) for gradient in tape.gradient(y, module.trainable_variables)] == [True] * 4


def test_two_layers_of_a_graph_train_and_a_saver_keeps_both_for_init_from_and_for_another_graph(tmp_path):
    v1, path = tf.compat.v1, str(tmp_path / "model.ckpt")

    def stack():
        v1.set_random_seed(0)
        lower, upper = DynamicGRUV2(2, tf.float32), DynamicGRUV2(2, tf.float32)
        return lower, upper, upper(lower(tf.ones((3, 1, 2))).y).y

    with tf.Graph().as_default(), v1.Session() as session:
        lower, upper, y = stack()
        step = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y))
        session.run(v1.global_variables_initializer())
        before = session.run(y)
        session.run(step)
        after, values = session.run((y, [[weight.value for weight in layer.weights] for layer in (lower, upper)]))
        v1.train.Saver().save(session, path)
        upper.save_weights(tmp_path / "upper.npz")
    assert after.sum() < before.sum()
    assert_holds(path, values)
    with tf.Graph().as_default(), v1.Session() as session:
        lower, _, y = stack()
        v1.train.Saver().restore(session, path)
        np.testing.assert_array_equal(session.run(y), after)
        lower.load_weights(tmp_path / "upper.npz")
        np.testing.assert_equal(session.run([weight.value for weight in lower.weights]), values[1])


def test_saved_weights_have_the_vendors_names_and_give_the_same_results_in_the_other_gate_order(tmp_path):
    layer, other, x = DynamicGRUV2(2, tf.float32, gate_order="rzh"), DynamicGRUV2(2, tf.float32), tf.ones((3, 1, 2))
    with pytest.raises(UserError, match="build"):
        layer.save_weights(tmp_path / "gru.npz")
    expected = layer(x)
    layer.save_weights(tmp_path / "gru.npz")
    stored = np.load(tmp_path / "gru.npz")
    np.testing.assert_equal([stored[f"{layer.name}/dynamicgruv2/{name}"] for name in NAMES], values_of(layer))
    other.load_weights(tmp_path / "gru.npz")
    np.testing.assert_allclose(other(x).y, expected.y, atol=1e-6)


@pytest.mark.parametrize(
    ("option", "value"),
    {
        "direction": "BIDIRECTIONAL",
        "cell_depth": 2,
        "keep_prob": 0.5,
        "cell_clip": 1.0,
        "num_proj": 4,
        "time_major": False,
        "activation": "relu",
        "reset_after": False,
        "gate_order": "hzr",
        "dtype": tf.float64,
        "hidden_size": 0,
    }.items(),
)
def test_an_option_that_the_device_lacks_is_refused_by_name(option, value):
    with pytest.raises(UserError, match=f"^{option}=") as refusal:
        DynamicGRUV2(**{"hidden_size": 4, "dtype": tf.float32, option: value})
    assert ("cell=gru" in str(refusal.value)) == (option == "reset_after")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"inputs": np.zeros((3, 2))}, r"\[T,B,I\]"),
        ({"inputs": np.zeros((3, 2, 6))}, "5.*6"),
        ({"inputs": np.zeros((0, 2, 5))}, r"inputs.*\(0, 2, 5\)"),
        ({"seq_length": [1, 4]}, "seq_length"),
        ({"seq_length": [-1, 2]}, "seq_length"),
        ({"seq_length": [1]}, "seq_length"),
        ({"seq_length": [1.5, 2]}, "seq_length"),
        ({"init_h": np.zeros((1, 4))}, "init_h"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(given, message):
    layer = DynamicGRUV2(4, tf.float32)
    layer.build((3, 2, 5))
    with pytest.raises(UserError, match=message):
        layer(**{"inputs": np.zeros((3, 2, 5))} | given)
