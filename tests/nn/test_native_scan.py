"""The native scan against the plain one, which TensorFlow differentiates itself."""

import platform
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil
import pytest

from seqexp.backend.runtime import tf
from seqexp.nn import Cell, Step, Weight
from seqexp.nn.cell import Product
from seqexp.nn.cells import GRU, LRU, LSTM, SLSTM, DynamicGRUV2Cell, LayerNormLSTM, MinGRU, Mogrifier
from seqexp.nn.products import flat, like_window
from seqexp.nn.scan.native import kernel, operation, window
from seqexp.nn.scan.native import scan as native
from seqexp.nn.scan.native.operation import write_entry
from seqexp.nn.scan.native.scan import NativeScan, why_unsupported
from seqexp.nn.scan.native.target import Target, host
from seqexp.nn.scan.reference import scan

CELLS = [GRU, LSTM, DynamicGRUV2Cell, LayerNormLSTM, MinGRU, Mogrifier, SLSTM, LRU]


class Assorted(Cell):
    """What no built-in cell does: uneven and overlapping slices, a matrix used twice, and the other operations."""

    state_names = ("hidden", "other")

    def weights(self, inputs):
        size = self.size
        shapes = {"weight_input": (inputs, size + 3), "bias_input": (size + 3,), "twice": (size, size), "scalar": (1,)}
        return {name: Weight(shape) for name, shape in (shapes | {"unused": (2,)}).items()}

    def step(self, projected, state, product):
        hidden, other = state
        few, most = tf.split(projected, [3, self.size], 1)
        turned = tf.concat([hidden[:, 2:], hidden[..., :2]], -1)
        x = product("twice", tf.nn.relu(product("twice", turned) + most)) * product.weight("scalar")
        x += tf.reduce_sum(tf.nn.softsign(few), 1, keepdims=True) * projected[:, -self.size - 1 : -1]
        x -= tf.math.log(1 + other**2) / tf.sqrt(1 + tf.abs(x)) + tf.stop_gradient(hidden) * tf.cast(x >= 0, "float32")
        return Step(tf.tanh(x), (tf.tanh(x) / 2, tf.clip_by_value(other + most, -1, 1)), {})


@dataclass(frozen=True)
class Applying(MinGRU):
    function: object = None

    gate_names, keep_gate = (), None

    def project(self, inputs, product):
        return inputs

    def step(self, projected, state, product):
        return Step(self.function(projected), state, {})


class Case:
    def __init__(self, cell, rng, steps, lanes, features, learned=True):
        def normal(*shape):
            return rng.standard_normal(shape, np.float32)

        self.cell, self.learned, spread = cell, learned, max(cell.size, features) ** -0.5
        drawn = {
            name: w.draw(rng, spread) + spread / 2 * normal(*w.shape) for name, w in cell.weights(features).items()
        }
        drawn |= {part: normal(cell.size) / 2 for part in cell.state_names if learned}
        self.values = {name: tf.constant(value, tf.float32) for name, value in drawn.items()}
        self.valid, self.resets = rng.random((steps, lanes)) < 0.8, rng.random((steps, lanes)) < 0.2
        self.state = tuple(tf.constant(normal(lanes, cell.size) / 2) for _ in cell.state_names)
        self.inputs, self.pull = normal(steps, lanes, features), normal(steps, lanes, cell.size)

    def results(self, run, padding):
        """The outputs on real steps, the last state and all gradients, with `padding` in the inputs and the pull."""
        inputs, pull = (tf.constant(np.where(self.valid[..., None], x, padding)) for x in (self.inputs, self.pull))
        values = self.values | {"inputs": inputs}
        with tf.GradientTape() as tape:
            tape.watch(values)
            initial = tuple(values.get(part, tf.zeros(self.cell.size)) for part in self.cell.state_names)
            outputs, last = run(values, inputs, self.state, initial, tf.constant(self.valid), tf.constant(self.resets))
        found = tape.gradient(outputs, values, pull, unconnected_gradients="zero")
        return {name: np.asarray(x) for name, x in (found | {"outputs": outputs[self.valid], "last": last}).items()}

    def watched(self, run, padding):
        """What inference gives: the outputs and the gates on real steps, and the last state."""
        projected = like_window(self.cell.project(flat(self.inputs), Product(self.values)), tf.constant(self.inputs))
        initial = tuple(self.values.get(part, tf.zeros(self.cell.size)) for part in self.cell.state_names)
        masks = tf.constant(self.valid), tf.constant(self.resets)
        outputs, last, gates = run(
            self.values, tf.where(masks[0][..., None], projected, padding), self.state, initial, *masks
        )
        found = {name: values[self.valid] for name, values in (gates | {"outputs": outputs}).items()} | {"last": last}
        return {f"watched {name}": np.asarray(values) for name, values in found.items()}

    def plain(self, values, inputs, *rest):
        projected = like_window(self.cell.project(flat(inputs), Product(values)), inputs)
        return scan(self.cell, values, projected, *rest)[:2]

    def native(self, target=None):
        return self.results(NativeScan(self.cell, self.learned, target), np.nan)

    def check(self, target=None):
        found = self.native(target)
        found |= self.watched(NativeScan(self.cell, self.learned, target).for_inference(self.inputs), np.nan)
        for name, expected in (self.results(self.plain, 0) | self.watched(partial(scan, self.cell), 0)).items():
            bound = 1e-4 * np.abs(expected).max(initial=1e-2)
            np.testing.assert_allclose(found[name], expected, 0, bound, False, f"{name} of {self.cell}")


@pytest.fixture
def threads(monkeypatch):
    """Sets the number of threads, and has even the least work shared among them."""
    monkeypatch.setattr(window, "LEAST_WORK", 1)
    monkeypatch.setattr(window, "FEWEST_LANES", 1)
    return lambda count: monkeypatch.setattr(native, "threads_per_replica", lambda: count)


@pytest.mark.parametrize("widths", [(2, 16), (16, 90)])
@pytest.mark.parametrize("kind", [*CELLS, Assorted])
def test_outputs_state_and_gradients_are_the_plain_scans_with_nan_on_padding(kind, widths, threads):
    rng = np.random.default_rng([*widths, *kind.__name__.encode()])
    size, steps, lanes, features, cores, learned = map(
        int, rng.integers([widths[0] + 1, 2, 1, 1, 1, 0], [widths[1], 8, 30, 40, 5, 2])
    )
    threads(cores)
    Case(kind(size), rng, steps, lanes, features, bool(learned)).check()


@pytest.fixture
def wide(monkeypatch):
    """Takes the paths of a wide cell, for any matrix of over 500 weights."""
    monkeypatch.setattr(window, "LARGE_MATRIX", 500)
    monkeypatch.setattr(window, "SHARD_COLUMNS_ABOVE", 500)
    monkeypatch.setattr(kernel, "FLOATS_IN_CACHE", 2000)


@pytest.mark.parametrize("kind", [*CELLS, Assorted])
def test_a_wide_cells_paths_give_the_same(kind, threads, wide):
    rng = np.random.default_rng([*kind.__name__.encode()])
    size, steps, lanes, features, cores = map(int, rng.integers([91, 1, 1, 1, 2], [120, 6, 30, 12, 5]))
    threads(cores)
    Case(kind(size), rng, steps, lanes, features).check()


@pytest.mark.parametrize(
    ("size", "steps", "lanes", "features"), [(1, 1, 1, 1), (1, 3, 2, 1), (37, 1, 3, 5), (64, 9, 32, 16)]
)
def test_the_smallest_shapes_and_one_of_whole_vectors_and_many_rows(size, steps, lanes, features):
    Case(LSTM(size), np.random.default_rng(1), steps, lanes, features).check()


@pytest.mark.skipif(not {"+avx2", "+fma"} <= set(host().features.split(",")), reason="this CPU cannot run AVX2")
def test_code_for_avx2_uses_its_registers_alone_and_gives_the_same(threads, wide):
    threads(2)
    target = Target.of(host().triple, "haswell", "+avx2,+fma")
    assembly = assembly_for(target)
    assert "ymm" in assembly and "vfmadd" in assembly and "zmm" not in assembly
    Case(LayerNormLSTM(27), np.random.default_rng(2), 4, 13, 5).check(target)


def test_code_for_arm_is_vectorised_and_its_tiles_give_the_same_here(threads, wide):
    threads(2)
    arm = Target.of("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    assert any("fmla" in line and ".4s" in line for line in assembly_for(arm).splitlines())
    here = host()._replace(floats=arm.floats, registers=arm.registers)
    Case(GRU(27), np.random.default_rng(3), 4, 13, 5).check(here)


@pytest.mark.parametrize("size", [23, 40])
def test_bfloat16_rounds_a_wide_cells_large_products(size, wide):
    case = Case(LSTM(size), np.random.default_rng(6), 3, 4, 9)
    exact, rounded = case.native(), case.results(NativeScan(case.cell, True, precision="bfloat16"), np.nan)
    for name in ("outputs", "inputs", "weight_input", "weight_hidden"):
        assert 1e-4 < np.abs(rounded[name] - exact[name]).max() / np.abs(exact[name]).max() < 3e-2, name


def in_bfloat16(values):
    return tf.cast(tf.cast(values, "bfloat16"), "float32")


@tf.custom_gradient
def rounded_product(left, right):
    left, right = in_bfloat16(left), in_bfloat16(right)
    return left @ right, lambda d: (in_bfloat16(d) @ tf.transpose(right), tf.transpose(left) @ in_bfloat16(d))


class Linear(Cell):
    """So few operations that a factor is the same to the bit in either scan, and so is rounded the same way."""

    state_names = ("hidden",)

    def weights(self, inputs):
        return {"weight_hidden": Weight((self.size, 2 * self.size))}

    def project(self, inputs, product):
        return inputs

    def step(self, projected, state, product):
        one, other = tf.split(product("weight_hidden", projected), 2, 1)
        return Step(one - other, (one,), {})


@pytest.mark.skipif(not host().has_pairs, reason="this CPU lacks AVX-512 BF16")
@pytest.mark.parametrize(("size", "steps", "by_columns"), [(32, 1, False), (50, 4, False), (86, 3, True)])
def test_in_bfloat16_the_loops_round_both_factors_to_the_nearest(size, steps, by_columns, threads, wide, monkeypatch):
    threads(3)
    monkeypatch.setattr(window, "SHARD_COLUMNS_ABOVE", 500 if by_columns else 10**9)
    case = Case(Linear(size), np.random.default_rng(size), steps, 11, size, learned=False)
    found = case.results(NativeScan(case.cell, False, precision="bfloat16"), np.nan)
    expected = case.results(lambda *given: scan(case.cell, *given, multiply=rounded_product)[:2], 0)
    for name in ("outputs", "last", "inputs"):
        np.testing.assert_allclose(found[name], expected[name], 0, 1e-5, False, name)


def test_code_in_bfloat16_is_made_only_for_a_cpu_that_has_it(wide):
    zen, skylake = ("znver4", "+avx512f,+avx512bf16"), ("skylake-avx512", "+avx512f")
    with_it, without = (Target.of("x86_64-unknown-linux-gnu", *cpu) for cpu in (zen, skylake))
    assert "vdpbf16ps" in assembly_for(with_it, "bfloat16")
    assert "vdpbf16ps" not in assembly_for(with_it) + assembly_for(without, "bfloat16")


def assembly_for(target, precision="float32"):
    kernels = window.WindowKernels(LSTM(27), False, (4, 13, 5), 2, target, precision)
    write_entry(kernels.backward)
    module, machine = target.compile(kernels.backward.module)
    return machine.emit_assembly(module)


@pytest.mark.parametrize("size", [40, 41])
def test_the_bits_do_not_depend_on_the_threads(size, threads, monkeypatch):
    monkeypatch.setattr(window, "SHARD_COLUMNS_ABOVE", 500 if size % 2 else 10**9)
    case, results = Case(GRU(size), np.random.default_rng(4), 12, 13, 5), []
    for count in (1, 3):
        threads(count)
        results.append(case.native())
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("tanh", np.tanh),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("softplus", lambda x: np.logaddexp(0, x)),
    ],
)
def test_each_function_is_right_to_float32s_last_digits(name, exact):
    sizes = np.concatenate([np.geomspace(1e-30, 80, 500), np.linspace(0, 20, 500), [100, 1e30, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    cell, yes = Applying(len(x), getattr(tf.math, name)), tf.ones((1, 1), bool)
    weights = {name: tf.zeros(()) for name in cell.weights(1)}
    found, _ = NativeScan(cell, False)(weights, tf.constant(x[None, None]), (tf.zeros((1, len(x))),), (), yes, ~yes)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found[0, 0], exact(x.astype(np.float64)).astype(np.float32), 5e-7, 1e-37)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: tf.cumsum(x, 1), "Cumsum"),
        (lambda x: x - tf.reduce_mean(x, 0, keepdims=True), "Mean"),
        (lambda x: x[:, ::-1], "StridedSlice"),
        (lambda x: tf.cast(tf.cast(x, "float16"), "float32"), "Cast"),
        (lambda x: tf.custom_gradient(lambda x: (x, lambda d: 2 * d))(x), "IdentityN"),
        (lambda x: x + tf.zeros((x.shape[0], 4)), "unknown number of lanes"),
    ],
)
def test_a_step_that_cannot_be_compiled_says_why(function, named):
    assert named in why_unsupported(Applying(4, function))


def test_after_ctrl_c_in_the_operations_registration_a_scan_still_runs(monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    case = Case(MinGRU(2), np.random.default_rng(6), 3, 1, 1)
    operation._register.cache_clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(operation, "host", interrupted)
        case.native()
    case.check()


def test_layers_that_read_unlike_widths_share_their_code_for_inference():
    scan_of = NativeScan(MinGRU(2), False).for_inference
    first, second, longer = (scan_of(tf.zeros(shape)).forward.entry for shape in ((3, 1, 1), (3, 1, 2), (4, 1, 2)))
    assert first == second != longer


@pytest.mark.skipif(platform.system() != "Linux", reason="other systems count a process's memory otherwise")
def test_memory_stays_flat(threads):
    threads(2)
    case = Case(MinGRU(4), np.random.default_rng(5), 2, 2, 1, learned=False)
    run, masks = NativeScan(case.cell, False), (tf.constant(case.valid), tf.constant(case.resets))

    @tf.function(autograph=False)
    def gradient(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            outputs, _ = run(values, tf.constant(case.inputs), case.state, (), *masks)
        return tape.gradient(outputs, values)

    sizes, process = [], psutil.Process()
    for steps in (50, 500):
        for _ in range(steps):
            gradient(case.values)
        sizes.append(process.memory_info())
    assert sizes[1].rss - sizes[0].rss < 2e6
    assert sizes[1].vms - sizes[0].vms < 1e9  # a thread that was not joined would keep its stack
