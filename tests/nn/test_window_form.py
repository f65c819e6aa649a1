"""A state of any shape, a cell's window form, and the convolution before a cell."""

from functools import partial

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.errors import UserError
from seqexp.nn import GRU, LSTM, Block, Step
from seqexp.nn.architecture import Architecture
from seqexp.nn.convolution import convolve
from seqexp.nn.passes import Pass, Steps
from seqexp.nn.recurrence import has_window
from seqexp.nn.settings import ModelSettings
from seqexp.testing import check_cell
from tests import models
from tests.nn.outer_cell import Outer

NUMBERS = models.numbers("xyz", "xyz")


class Forgetful(Outer):
    def window(self, projected, state, valid, resets, product):
        return super().window(projected, state, valid, tf.zeros_like(resets), product)


class Detached(Outer):
    def window(self, projected, state, valid, resets, product):
        return super().window(projected, (tf.stop_gradient(state[0]),), valid, resets, product)


class Expanding(Outer):
    def expand(self, inputs, product):
        return product("weight_input", inputs, "bias_input")

    def project(self, inputs, product):
        return inputs


class Changed(Outer):
    def step(self, projected, state, product):
        return super().step(2 * projected, state, product)


def equations(inputs, state, weights):
    projected = np.tanh(inputs @ weights["weight_input"] + weights["bias_input"])
    query, key, value = projected.reshape(len(inputs), 3, 2, -1).swapaxes(0, 1)
    memory = state[0] + key[..., None] * value[..., None, :]
    output = (query[..., None] * memory).sum(2).reshape(len(inputs), -1)
    return output, (memory,), {"write": 1 / (1 + np.exp(-key[..., 0]))}


def window_of(rng, steps=9, lanes=3):
    valid, resets = rng.random((steps, lanes)) > 0.25, rng.random((steps, lanes)) < 0.2
    return rng.standard_normal((steps, lanes, 3), np.float32), valid, resets


def test_check_cell_takes_a_matrix_state_and_finds_a_window_form_that_ignores_resets():
    check_cell(Outer, equations)
    with pytest.raises(AssertionError, match="window"):
        check_cell(Forgetful)


def test_check_cell_finds_a_window_form_that_cuts_the_gradient_between_segments():
    with pytest.raises(AssertionError, match=r"window\(\)'s gradient"):
        check_cell(Detached)


def test_the_convolution_covers_all_that_expand_gives():
    model = models.model_of(partial(Expanding, convolution=2), NUMBERS, hidden=4)
    assert model.weights["layer0/convolution"].shape == (2, 3 * 4)
    model.weights["layer0/convolution"].assign(np.zeros((2, 12), np.float32))
    steps = Steps(*map(tf.constant, window_of(np.random.default_rng(0))))
    assert not model.unroll(model.begin(Pass, steps, model.initial_state(3))).state["layer0/memory"].numpy().any()


def test_a_changed_step_does_not_inherit_the_window_form():
    assert [has_window(kind(4)) for kind in (GRU, Outer, Forgetful, Changed)] == [False, True, True, False]


@pytest.mark.parametrize("taps", [1, 2, 4])
def test_the_convolution_skips_padding_stops_at_resets_and_crosses_windows(taps):
    rng = np.random.default_rng(taps)
    values, valid, resets = window_of(rng, 40, 5)
    values[~valid] = np.nan
    kernel = rng.standard_normal((taps, 2), np.float32)
    expected = values.copy()
    for lane in range(5):
        seen = []
        for step in range(40):
            seen = [] if resets[step, lane] else seen
            if valid[step, lane]:
                seen.append(values[step, lane, :2])
                expected[step, lane, :2] = sum(x * tap for x, tap in zip(seen[::-1], kernel[::-1], strict=False))
    past, found = tf.zeros((5, max(taps - 1, 1), 2)), []
    for span in np.split(np.arange(40), [1, 3, 4, 21]):
        own, past = convolve(*map(tf.constant, (values[span], kernel, past, valid[span], resets[span])))
        found.append(own)
    np.testing.assert_allclose(np.concatenate(found)[valid], expected[valid], atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("taps", [1, 4])
def test_the_convolutions_gradient_equals_its_differences_with_nan_on_padding(taps):
    rng = np.random.default_rng(taps)
    values, valid, resets = window_of(rng, 12, 5)
    values[~valid] = np.nan
    given = [values, *(rng.standard_normal(shape, np.float32) for shape in [(taps, 2), (5, max(taps - 1, 1), 2)])]
    d_results, d_past = (rng.standard_normal(part.shape, np.float32) for part in given[::2])

    def loss(given):
        results, past = convolve(*given, valid, resets)
        return tf.reduce_sum(tf.where(valid[..., None], results, 0.0) * d_results) + tf.reduce_sum(past * d_past)

    given = list(map(tf.constant, given))
    with tf.GradientTape() as tape:
        tape.watch(given)
        before = loss(given)
    for index, gradient in enumerate(tape.gradient(before, given)):
        change = rng.standard_normal(gradient.shape, np.float32)  # it is linear in each argument
        after = loss([part + change if number == index else part for number, part in enumerate(given)])
        assert np.sum(gradient * change) == pytest.approx(float(after - before), abs=1e-4)


@pytest.mark.parametrize(("scan", "length"), [("native", 9), ("xla", 67)], ids=["one_segment", "three_segments"])
def test_a_hybrid_with_convolutions_trains_as_its_steps_define(scan, length):
    cells = [partial(LSTM, convolution=3), partial(Outer, convolution=2), Changed]
    model = models.model_of(cells, NUMBERS, hidden=4, layers=3)
    inputs, valid, resets = window_of(np.random.default_rng(0), length)
    steps = Steps(*map(tf.constant, (inputs, valid, resets & valid)))
    state = {name: part + 0.3 for name, part in model.initial_state(3).items()}

    def results(begin):
        with tf.GradientTape() as tape:
            unrolled = model.unroll(begin(tape))
            loss = tf.reduce_sum(tf.where(valid[..., None], tf.sin(unrolled.hidden), 0.0))
        gradients = tape.gradient(loss, model.weights, unconnected_gradients="zero")
        return [loss, unrolled.state, {name: tf.convert_to_tensor(d) for name, d in gradients.items()}]

    expected = results(lambda tape: model.begin(Pass, steps, state))
    found = tf.function(results, autograph=False)(partial(models.training_pass, model, steps, state, scan=scan))
    tf.nest.map_structure(partial(np.testing.assert_allclose, atol=2e-4, rtol=1e-4, equal_nan=False), found, expected)
    assert model.state_size == (2 * 4 + 2 * 3) + (8 + 4) + 8
    assert np.abs(expected[2]["layer0/convolution"]).min() > 0


def test_a_matrix_is_captured_by_each_heads_root_mean_square():
    model = models.model_of(Outer, NUMBERS, hidden=6)
    inputs, valid, resets = window_of(np.random.default_rng(0))
    steps = Steps(*map(tf.constant, (inputs, valid, resets)))
    unrolled = model.unroll(model.begin(Pass, steps, model.initial_state(3)))
    widths = {"layer0/write": 2, "layer0/cell_output": 6, "layer0/memory": 2}
    assert {name: values.shape[2] for name, values in unrolled.gates.items()} == model.captured_widths == widths
    last = unrolled.state["layer0/memory"].numpy().reshape(3, 2, 9)
    np.testing.assert_allclose(unrolled.gates["layer0/memory"][-1], np.sqrt((last**2).mean(-1)), rtol=1e-5)


def test_widths_keep_to_each_cells_multiple():
    with pytest.raises(UserError, match=r"model\.hidden=7.* 8"):
        Architecture(ModelSettings(hidden=7), Outer, NUMBERS)
    for parameters in (300, 400, 500, 600):
        settings = ModelSettings(hidden=7, layers=2, parameters=parameters)
        sizes = {
            size: Architecture(ModelSettings(hidden=size, layers=2), [GRU, Outer], NUMBERS) for size in (4, 6, 8, 10)
        }
        best = min(sizes, key=lambda size: abs(sizes[size].parameters - parameters))
        assert Architecture(settings, [GRU, Outer], NUMBERS).nearest(parameters).settings.hidden == best


class Mismatched(GRU):
    def step(self, projected, state, product):
        return Step(projected + state[0], state, {})


class TooWide(GRU):
    def step(self, projected, state, product):
        return super().step(projected, state, product)._replace(state=(projected,))


class Skipping(Block):
    def __call__(self, inputs, layer):
        return inputs + layer.scan(inputs)


class Doubling(Block):
    def __call__(self, inputs, layer):
        return tf.tile(layer.scan(inputs), (1, 1, 2))


@pytest.mark.parametrize(
    ("cell", "block", "method", "lines_down", "shapes"),
    [
        (Mismatched, Doubling, Mismatched.step, 1, ("[3,15]", "[3,5]")),
        (TooWide, Doubling, TooWide.step, 0, ("[3,15]", "[3,5]")),
        (GRU, Skipping, Skipping.__call__, 1, ("[9,3,3]", "[9,3,5]")),
        (GRU, Doubling, Doubling.__call__, 0, ("[9,3,10]", "[9,3,5]")),
    ],
)
def test_a_shape_error_names_the_part_the_line_and_both_shapes(cell, block, method, lines_down, shapes):
    steps = Steps(*map(tf.constant, window_of(np.random.default_rng(0))))
    with pytest.raises(UserError) as error:
        model = models.model_of(cell, NUMBERS, block=block, hidden=5)
        tf.function(lambda: model.unroll(model.begin(Pass, steps, model.initial_state(3))).hidden, autograph=False)()
    for piece in (method.__qualname__, f"{__file__}, line {method.__code__.co_firstlineno + lines_down}", *shapes):
        assert piece in str(error.value)


def test_a_gate_that_is_split_by_head_is_told_the_shapes_that_it_may_have():
    class ByHead(GRU):
        def step(self, projected, state, product):
            step = super().step(projected, state, product)
            return step._replace(gates=step.gates | {"update": tf.reshape(step.gates["update"], (-1, 2, 3))})

    with pytest.raises(AssertionError, match=r"gate update .*\[lanes, size\].*\[lanes, heads\]"):
        check_cell(ByHead(6))
