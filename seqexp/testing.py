"""The conformance suite for cells and blocks. Every built-in one passes it, and so should yours:

from seqexp.testing import check_block, check_cell

def test_my_cell():
    check_cell(MyCell)

def test_my_block():
    check_block(MyBlock)
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from seqexp.backend.graphs import Graph
from seqexp.backend.precision import allow_tf32
from seqexp.backend.runtime import Tensor, tf
from seqexp.nn import leaks
from seqexp.nn.block import Block
from seqexp.nn.capture import captured, captured_names
from seqexp.nn.cell import Cell, Product, Step
from seqexp.nn.passes import BACKWARD
from seqexp.nn.products import flat, like_window
from seqexp.nn.recurrence import has_window
from seqexp.nn.scan.native.scan import NativeScan, why_unsupported
from seqexp.nn.scan.reference import scan
from seqexp.nn.scan.xla import XlaScan

Arrays = Mapping[str, np.ndarray]
Equations = Callable[[np.ndarray, tuple[np.ndarray, ...], Arrays], tuple[Any, tuple[Any, ...], Mapping[str, Any]]]
"""(inputs [B,F], state, weights) → (output, state, gates), in NumPy."""

_STEPS, _LANES, _FEATURES, _SIZE = 7, 4, 3, 5
_LONG_STEPS = 75
"""Each half is more than a chunk of a window form, and no multiple of one."""


def check_cell(cell: Cell | Callable[[int], Cell], equations: Equations | None = None, seed: int = 0) -> None:
    """Test a cell, and raise an AssertionError that says what is wrong with it.

    It checks the declarations, that lanes are independent, the scans with padding and resets, and the derived gradients
    against plain autodiff and finite differences. A window form is held against the steps, in outputs, state and
    gradients. The convolution is no part of a cell's own code, and is left out.

    Args:
        cell: An instance, or a class that takes the size.
        equations: The cell in NumPy, (inputs [B,F], state, weights) → (output, state, gates), to hold it against.
        seed: Of the weights and inputs that it is tried on.
    """
    if not isinstance(cell, Cell):
        multiple = cell(_SIZE).size_multiple
        cell = cell(multiple * (_SIZE // multiple + 1) if multiple > 1 else _SIZE)
    case = _Case.draw(cell, np.random.default_rng(seed))
    before = allow_tf32(False)
    try:
        _check_declarations(case)
        _check_lanes(case)
        _check_scan(case, equations)
        _check_gradients(case, np.random.default_rng(seed + 1))
        if has_window(cell):
            _check_window(case, np.random.default_rng(seed + 2))
    finally:
        allow_tf32(before)


def check_block(block: Block | Callable[..., Block], seed: int = 0) -> None:
    """Test a block, and raise an AssertionError that says what is wrong with it.

    It checks the shapes, and that no output depends on a later step, on another lane or on padding. Nor may it depend
    on an earlier step but through `layer.scan`, which alone carries state between windows and resets it.

    Args:
        block: An instance, or a class that takes `inputs` and `size`.
        seed: Of the weights and inputs that it is tried on.
    """
    if not isinstance(block, Block):
        check_block(block(inputs=6, size=8), seed)  # as the first layer, and as a later one
        check_block(block(inputs=8, size=8, first_inputs=6), seed)
        return
    rng = np.random.default_rng(seed)
    weights = leaks.Perturbed(
        {f"layer/{name}": own.draw(rng, block.size**-0.5) for name, own in block.weights().items()}
    )
    middle = leaks.STEPS // 2
    valid = np.ones((leaks.STEPS, leaks.LANES), bool)
    padded = valid.copy()
    padded[middle:, 0] = False

    def outputs(inputs_TBF: Tensor, valid: np.ndarray = valid) -> Tensor:
        run = leaks.BlockPass.of(block, weights, valid)
        outputs_TBH = run.through(block, "layer", inputs_TBF)
        names = ["layer"] if block.causal else ["layer", "layer" + BACKWARD]
        _require(sorted(name for name, _ in run.scanned) == names, "layer.scan must be called once for each cell")
        for _, shape in run.scanned:
            _require(shape == (*valid.shape, block.cell_inputs), f"layer.scan needs cell_inputs numbers, not {shape}")
        shape = tuple(outputs_TBH.shape)
        _require(shape == (*valid.shape, block.outputs), f"it must give [steps, lanes, outputs], and gives {shape}")
        return outputs_TBH

    probe = leaks.Probe(outputs, block.inputs, seed=seed)
    _require(np.isfinite(probe.outputs).all(), "its outputs are not finite")
    _require(not probe.noise, "it is random: a run could not be repeated. For dropout, use layer.drop")
    _require(not (block.causal and probe.sees_the_future()), "it sees the future: a step depends on later ones")
    _require(not probe.mixes_lanes(), "a lane depends on other lanes")
    with_padding = leaks.Probe(partial(outputs, valid=padded), block.inputs, seed=seed)
    _require(not with_padding.reads(~padded, padded), "a real step depends on padding")
    reads_the_past = any(probe.reads(np.s_[:cut], np.s_[cut:]) for cut in (1, middle, leaks.STEPS - 1))
    _require(not (block.causal and reads_the_past), "a step depends on earlier ones, other than through layer.scan")


@dataclass(frozen=True)
class _Case:
    """A window with padding and resets. `values` holds all that a gradient is taken to."""

    cell: Cell
    values: dict[str, np.ndarray]
    state: tuple[np.ndarray, ...]
    valid: np.ndarray
    resets: np.ndarray

    @classmethod
    def draw(cls, cell: Cell, rng: np.random.Generator) -> _Case:
        def normal(*shape: int) -> np.ndarray:
            return np.asarray(rng.standard_normal(shape, np.float32))

        declared = cell.weights(_FEATURES)
        projects = type(cell).project is not Cell.project or declared.keys() >= {"weight_input", "bias_input"}
        _require(projects, "weights() must hold weight_input and bias_input")
        spread = cell.size**-0.5
        values = {name: w.draw(rng, spread) + spread / 2 * normal(*w.shape) for name, w in declared.items()}
        shapes = cell.state_shapes
        if not has_window(cell):
            values |= {f"initial {name}": normal(*shape) / 2 for name, shape in shapes.items()}
        values["the inputs"] = normal(_STEPS, _LANES, _FEATURES)
        valid, resets = np.ones((_STEPS, _LANES), bool), np.zeros((_STEPS, _LANES), bool)
        valid[4:, 1] = valid[2, 2] = False
        resets[0, 1] = resets[3, 0] = resets[5, 2] = True
        case = cls(cell, values, tuple(normal(_LANES, *shape) / 2 for shape in shapes.values()), valid, resets)
        if has_window(cell):  # it may rely on a state that steps have made, from zeros
            state = tuple(map(np.zeros_like, case.state))
            for inputs in normal(3, _LANES, _FEATURES):
                state = tuple(map(np.asarray, case.step(inputs, state, values).state))
            case = replace(case, state=state)
        return case

    def initial(self, values: Mapping[str, Any]) -> tuple[Any, ...]:
        shapes = self.cell.state_shapes.items()
        return tuple(values.get(f"initial {name}", np.zeros(shape, np.float32)) for name, shape in shapes)

    def step(self, inputs: np.ndarray, state: tuple[np.ndarray, ...], weights: Arrays) -> Any:
        """The cell's own step, as `Equations`."""
        tensors = {name: tf.constant(weight) for name, weight in weights.items()}
        projected = self.cell.project(self.cell.expand(tf.constant(inputs), Product(tensors)), Product(tensors))
        return self.cell.step(projected, tuple(map(tf.constant, state)), Product(tensors))

    def expanded(self, values: Mapping[str, Tensor]) -> Tensor:
        return like_window(self.cell.expand(flat(values["the inputs"]), Product(values)), values["the inputs"])

    def projected(self, values: Mapping[str, Tensor]) -> Tensor:
        return like_window(self.cell.project(flat(self.expanded(values)), Product(values)), values["the inputs"])

    def given(self, values: Mapping[str, Tensor]) -> tuple[Any, ...]:
        """The state, the initial state and the masks, as every scan takes them."""
        return tf.nest.map_structure(tf.convert_to_tensor, (self.state, self.initial(values), self.valid, self.resets))

    def plain(self, values: Mapping[str, Tensor]) -> Any:
        return scan(self.cell, values, self.projected(values), *self.given(values))

    def fast(self, kind: type, values: Mapping[str, Tensor]) -> Any:
        return kind(self.cell, learned_initial=True)(values, self.expanded(values), *self.given(values))

    def by_window(self, values: Mapping[str, Tensor]) -> Any:
        """In two segments, as in training, so that the gradient has to pass through the state between them."""
        state, _, valid, resets = self.given(values)
        projected, middle, outputs = self.projected(values), len(self.valid) // 2, []
        for steps in slice(middle), slice(middle, None):
            output, state = self.cell.window(projected[steps], state, valid[steps], resets[steps], Product(values))
            outputs.append(output)
        return tf.concat(outputs, 0), state

    def tensors(self) -> dict[str, Tensor]:
        return {name: tf.constant(value) for name, value in self.values.items()}


def _check_declarations(case: _Case) -> None:
    cell, shapes = case.cell, case.cell.state_shapes
    for name, weight in cell.weights(_FEATURES).items():
        first, again = (weight.draw(np.random.default_rng(0)) for _ in range(2))
        problem = f"the first value of {name} must follow the seed: draw it with np.random's own functions"
        _require(np.array_equal(first, again), problem)
    step = case.step(case.values["the inputs"][0], case.state, case.values)
    _require(len(step.state) == len(shapes), f"step() must return a state for each of {tuple(shapes)}")
    _require(set(step.gates) == set(cell.gate_names), f"step() gives {set(step.gates)}, but gate_names differs")
    _require(cell.keep_gate in (None, *cell.gate_names), "keep_gate must be one of gate_names")
    _require(not set(cell.gate_names) & set(shapes), "a gate has the name of a part of the state")
    for name, tensor in _results(cell, step).items():
        if name in cell.gate_names:
            problem = f"the gate {name} must be [lanes, size] or [lanes, heads], and is {tensor.shape}: reshape it"
            _require(len(tensor.shape) == 2 and tensor.shape[0] == _LANES, problem)
        else:
            own = shapes.get(name, (cell.size,))
            needed = ", ".join(["lanes", *("size" if size == cell.size else str(size) for size in own)])
            _require(tuple(tensor.shape) == (_LANES, *own), f"{name} must be [{needed}], and is {tensor.shape}")
        _require(np.isfinite(tensor).all(), f"{name} is not finite")


def _check_lanes(case: _Case) -> None:
    inputs = case.values["the inputs"][0]
    together = _results(case.cell, case.step(inputs, case.state, case.values))
    alone = _results(case.cell, case.step(inputs[:1], tuple(part[:1] for part in case.state), case.values))
    for name, tensor in alone.items():
        _close(tensor, together[name][:1], f"{name} depends on other lanes, or is random")


def _check_scan(case: _Case, equations: Equations | None) -> None:
    """Against one step at a time, with the masks and resets done here."""
    scanned = case.plain(case.tensors())
    cell, state = case.cell, case.state
    found = {"the output": scanned.outputs} | scanned.gates
    against = "the equations" if equations else "step()"
    for t, (valid, resets) in enumerate(zip(case.valid, case.resets, strict=True)):
        state = tuple(_by_lane(resets, *pair) for pair in zip(case.initial(case.values), state, strict=True))
        step = Step(*(equations or case.step)(case.values["the inputs"][t], state, case.values))
        tensors = tf.nest.map_structure(tf.convert_to_tensor, step)
        expected = dict(zip(captured_names(cell), captured(cell, tensors), strict=True))
        for name, values in ({"the output": step.output} | expected).items():
            _close(found[name][t][valid], np.asarray(values)[valid], f"{name} differs from {against} at step {t}")
        state = tuple(_by_lane(valid, *pair) for pair in zip(step.state, state, strict=True))
    _close_parts(scanned.state, state, "the last state is not that of each lane's last real step")


def _check_gradients(case: _Case, rng: np.random.Generator) -> None:
    d_outputs = rng.standard_normal((_STEPS, _LANES, case.cell.size), np.float32) * case.valid[..., None]

    def run(unroll: Callable[[Mapping[str, Tensor]], Any], values: dict[str, Tensor]) -> tuple[Any, ...]:
        with tf.GradientTape() as tape:
            tape.watch(values)
            outputs, state, *_ = unroll(values)
            loss = tf.reduce_sum(outputs * d_outputs)
        return loss, state, tape.gradient(loss, values, unconnected_gradients="zero")

    loss, state, plain = run(case.plain, case.tensors())
    for kind in (XlaScan,) if why_unsupported(case.cell) else (XlaScan, NativeScan):
        traced = tf.function(partial(run, partial(case.fast, kind)), autograph=False)
        fast_loss, fast_state, derived = traced(case.tensors())
        _close(fast_loss, loss, "the training scan's outputs differ from the plain scan's", 1e-4)
        _close_parts(fast_state, state, "the training scan's last state differs from the plain scan's")
        for name in case.values:
            _close(derived[name], plain[name], f"the derived gradient of {name} differs from autodiff's", 1e-4)
    outputs_of = Graph(lambda values: case.plain(values).outputs)
    for name, value in case.values.items():
        direction = rng.standard_normal(value.shape).astype(np.float32)
        direction /= np.linalg.norm(direction)

        def slope(size: float, name: str = name, direction: np.ndarray = direction) -> float:
            ends = [case.values | {name: case.values[name] + s * direction} for s in (size, -size)]
            above, below = (np.sum(outputs_of(end).numpy() * d_outputs, dtype=np.float64) for end in ends)
            return (above - below) / (2 * size)

        # The smaller step is for a cell with a kink, such as a ReLU's, that the larger one straddles.
        expected = float(np.sum(derived[name] * direction))
        agrees = any(np.isclose(slope(size), expected, rtol=0.02, atol=2e-5 / size) for size in (1e-2, 1e-3))
        _require(agrees, f"the gradient of {name} differs from finite differences")


def _check_window(case: _Case, rng: np.random.Generator) -> None:
    valid, resets = rng.random((_LONG_STEPS, _LANES)) > 0.15, rng.random((_LONG_STEPS, _LANES)) < 0.06
    valid[:, 0], resets[:, :2], valid[-9:, 2] = True, False, False
    inputs = rng.standard_normal((_LONG_STEPS, _LANES, _FEATURES), np.float32)
    for own in case, replace(case, values=case.values | {"the inputs": inputs}, valid=valid, resets=resets & valid):
        d_outputs = rng.standard_normal((*own.valid.shape, own.cell.size), np.float32)
        results = []
        for form in own.plain, own.by_window:
            values = own.tensors()
            with tf.GradientTape() as tape:
                tape.watch(values)
                outputs, state, *_ = form(values)
                outputs = tf.where(own.valid[..., None], outputs, 0.0)
                loss = tf.reduce_sum(outputs * d_outputs) + sum(map(tf.reduce_sum, state))
            results.append((outputs, state, tape.gradient(loss, values, unconnected_gradients="zero")))
        (outputs, state, gradients), (own_outputs, own_state, own_gradients) = results
        where = f"differs from the steps' in a window of {len(own.valid)}, with padding and resets"
        _close(own_outputs, outputs, f"window()'s output {where}", 1e-4)
        _close_parts(own_state, state, f"window()'s last state {where}", 1e-4)
        for name, gradient in gradients.items():
            gradient, own_gradient = map(tf.convert_to_tensor, (gradient, own_gradients[name]))
            size = max(float(np.abs(gradient).max(initial=0)), 1)
            _close(own_gradient / size, gradient / size, f"window()'s gradient of {name} {where}", 2e-4)


def _by_lane(chosen_B: np.ndarray, values: Any, others: np.ndarray) -> np.ndarray:
    return np.where(chosen_B.reshape(-1, *[1] * (np.ndim(others) - 1)), values, others)


def _close_parts(actual: Any, expected: Any, problem: str, tolerance: float = 1e-5) -> None:
    for part, expected_part in zip(actual, expected, strict=True):
        _close(part, expected_part, problem, tolerance)


def _results(cell: Cell, step: Any) -> dict[str, Any]:
    output, state, gates = step
    return {"the output": output, **gates, **dict(zip(cell.state_shapes, state, strict=True))}


def _close(actual: Any, expected: Any, problem: str, tolerance: float = 1e-5) -> None:
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), tolerance, tolerance, False, problem)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)
