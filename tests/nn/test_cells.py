from functools import partial

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.nn import Cell, Step, Weight
from seqexp.nn.capture import captured_widths
from seqexp.nn.cells import GRU, LRU, LSTM, SLSTM, DynamicGRUV2Cell, LayerNormLSTM, MinGRU, Mogrifier
from seqexp.nn.scan.reference import scan
from seqexp.testing import check_cell
from tests import equations


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (GRU(5), equations.gru),
        (LSTM(5, forget_bias=0.7), partial(equations.lstm, forget_bias=0.7)),
        (DynamicGRUV2Cell(5), equations.dynamic_gru_v2),
        (DynamicGRUV2Cell(5, "rzh"), partial(equations.dynamic_gru_v2, gate_order="rzh")),
        (LayerNormLSTM(5), equations.layer_norm_lstm),
        (Mogrifier(5), equations.mogrifier),
        (Mogrifier(5, rounds=2), partial(equations.mogrifier, rounds=2)),
        (MinGRU(5), equations.min_gru),
        (LRU(5), equations.lru),
        (SLSTM(5), None),  # the suite's random states are none that it can reach: see the next test
    ],
    ids=["gru", "lstm", "zrh", "rzh", "layer_norm", "mogrifier", "two_rounds", "min_gru", "lru", "slstm"],
)
def test_a_built_in_cell_conforms(cell, expected):
    check_cell(cell, expected)


@pytest.mark.parametrize("spread", [1, 80])
def test_the_slstm_equals_its_unstabilised_equations_even_where_those_overflow_float32(spread):
    cell, rng = SLSTM(4), np.random.default_rng(0)
    w = {name: weight.draw(rng, 0.6) for name, weight in cell.weights(3).items()}
    inputs, yes = spread * rng.standard_normal((30, 1, 3), np.float32), tf.ones((30, 1), bool)
    projected = tf.constant(inputs @ w["weight_input"] + w["bias_input"])
    assert (np.max(projected[..., :4]) > 89) == (spread > 1)
    ours = scan(cell, w, projected, (tf.zeros((1, 4)),) * 4, (tf.zeros(4),) * 4, yes, ~yes)
    outputs, kept = zip(*equations.unstabilised_slstm(inputs[:, 0].astype(float), w), strict=True)
    np.testing.assert_allclose(ours.outputs[:, 0], outputs, atol=3e-5)
    np.testing.assert_allclose(ours.gates["keep"][:, 0], kept, atol=3e-5)


def test_the_new_cells_start_at_their_papers_values():
    def first(cell, inputs=200):
        return {name: weight.draw(np.random.default_rng(0), 0.01) for name, weight in cell.weights(inputs).items()}

    w = first(LRU(400, min_radius=0.4, max_radius=0.9, max_phase=1.0))
    squares, phases = np.exp(-2 * np.exp(w["log_decay"])), np.exp(w["log_phase"])
    np.testing.assert_allclose(np.quantile(squares, [0, 0.5, 1]), [0.16, 0.485, 0.81], atol=2e-3)
    np.testing.assert_allclose(np.exp(w["log_gain"]), np.sqrt(1 - squares), 1e-4)
    np.testing.assert_allclose(np.quantile(phases, [0, 0.5, 1]), [0, 0.5, 1], atol=0.06)
    variances = [part.var() for part in (*np.split(w["weight_input"], 3, -1), w["weight_output"])]
    np.testing.assert_allclose(variances, [1 / 400, 1 / 400, 1 / 200, 1 / 400], 0.03)
    write, forget, *rest = np.split(first(SLSTM(400))["bias_input"], 4)
    assert (write.std(), forget[0], forget[-1], np.any(rest)) == (pytest.approx(0.1, 0.1), 3, 6, False)
    w = first(LayerNormLSTM(4))
    assert [w[name].tolist() for name in ("gain_memory", "bias_memory")] == [[1] * 4, [0] * 4]


class Awkward(Cell):
    """A gain, one matrix used twice, a kink, and an output that is not its state."""

    state_names = ("slow", "fast")
    gate_names = ("mix",)

    def weights(self, inputs):
        size = self.size
        return {
            "weight_input": Weight((inputs, size)),
            "bias_input": Weight((size,)),
            "recurrent": Weight((size, size)),
            "gain": Weight((size,), np.ones_like),
        }

    def step(self, projected, state, product):
        slow, fast = state
        mix = tf.sigmoid(product("recurrent", slow) * product.weight("gain"))
        fast = tf.nn.relu(projected + product("recurrent", mix * fast))
        slow = mix * slow + (1 - mix) * fast
        return Step(slow + fast, (slow, fast), {"mix": mix})


def test_the_backward_pass_is_derived_for_an_awkward_cell():
    check_cell(Awkward)


def altered(change):
    class Altered(GRU):
        def step(self, projected, state, product):
            return change(super().step(projected, state, product))

    return Altered


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda step: step._replace(gates={}), "gate_names"),
        (lambda step: step._replace(output=step.output[:, :2]), "lanes, size"),
        (lambda step: step._replace(output=step.output - tf.reduce_mean(step.output, 0)), "other lanes"),
        (lambda step: step._replace(output=step.output + tf.stop_gradient(step.output)), "finite differences"),
    ],
)
def test_the_suite_names_a_cells_fault(change, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_cell(altered(change))


def test_a_gate_that_a_subclass_adds_but_does_not_declare_is_named(caplog, monkeypatch):
    monkeypatch.setattr("seqexp.base.messages.log.propagate", True)
    captured_widths(altered(lambda step: step)(3))
    assert not caplog.records
    captured_widths(altered(lambda step: step._replace(gates={**step.gates, "leak": step.output}))(3))
    assert "gate_names = ('reset', 'update', 'candidate', 'leak')" in caplog.text and "keep_gate" in caplog.text


def test_a_random_first_value_follows_the_seed_or_fails_the_suite():
    weight, before = Weight((4,), lambda drawn: np.random.uniform(size=4)), np.random.get_state()[1:3]
    first, again, other = (weight.draw(np.random.default_rng(seed)).tolist() for seed in (0, 0, 1))
    assert first == again != other
    np.testing.assert_equal(np.random.get_state()[1:3], before)

    class Unseeded(GRU):
        def weights(self, inputs):
            return super().weights(inputs) | {"own": Weight((4,), lambda drawn: np.random.default_rng().random(4))}

    with pytest.raises(AssertionError, match="first value of own must follow the seed"):
        check_cell(Unseeded)


def test_the_suite_notices_other_equations():
    with pytest.raises(AssertionError, match="differs from the equations"):
        check_cell(LSTM(5, forget_bias=1.0), equations.lstm)


@pytest.mark.parametrize("cell", [LSTM(6), DynamicGRUV2Cell(6)], ids=repr)
def test_a_cell_equals_keras_with_the_same_weights(cell):
    import keras

    rng = np.random.default_rng(0)
    w = {name: weight.draw(rng, 0.6) for name, weight in cell.weights(3).items()}
    inputs = rng.standard_normal((9, 2, 3), np.float32)
    is_lstm = isinstance(cell, LSTM)
    layer = (keras.layers.LSTM if is_lstm else keras.layers.GRU)(6, return_sequences=True)
    layer.build((2, 9, 3))
    bias = w["bias_input"] if is_lstm else np.stack([w["bias_input"], w["bias_hidden"]])
    layer.set_weights([w["weight_input"], w["weight_hidden"], bias])
    parts, yes = len(cell.state_names), tf.ones((9, 2), bool)
    projected = tf.constant(inputs @ w["weight_input"] + w["bias_input"])
    ours = scan(cell, w, projected, (tf.zeros((2, 6)),) * parts, (tf.zeros(6),) * parts, yes, ~yes).outputs
    np.testing.assert_allclose(ours, np.swapaxes(layer(inputs.swapaxes(0, 1)).numpy(), 0, 1), atol=1e-5)


def test_the_grus_gate_bias_starts_at_1_under_any_scale():
    bias = GRU(4).weights(3)["bias_input"].draw(np.random.default_rng(0), 0.01)
    assert bias[:8].tolist() == [1] * 8
    assert 0 < np.abs(bias[8:]).max() <= 0.01
