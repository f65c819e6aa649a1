"""The conformance suite for cells. Every built-in cell passes it, and so should yours:

from seqexp.testing import check_cell

def test_my_cell():
    check_cell(MyCell)
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from seqexp.backend.graphs import Graph
from seqexp.backend.precision import allow_tf32
from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product
from seqexp.nn.products import flat, like_window
from seqexp.nn.scan.native.scan import NativeScan, why_unsupported
from seqexp.nn.scan.reference import scan
from seqexp.nn.scan.xla import XlaScan

Arrays = Mapping[str, np.ndarray]
Equations = Callable[[np.ndarray, tuple[np.ndarray, ...], Arrays], tuple[Any, tuple[Any, ...], Mapping[str, Any]]]
"""(inputs [B,F], state, weights) → (output, state, gates), in NumPy."""

_STEPS, _LANES, _FEATURES, _SIZE = 7, 4, 3, 5


def check_cell(cell: Cell | Callable[[int], Cell], equations: Equations | None = None, seed: int = 0) -> None:
    """Test a cell, and raise an AssertionError that says what is wrong with it.

    It checks the declarations, that lanes are independent, the scans with padding and resets, and the derived gradients
    against plain autodiff and finite differences.

    Args:
        cell: An instance, or a class that takes the size.
        equations: The cell in NumPy, (inputs [B,F], state, weights) → (output, state, gates), to hold it against.
        seed: Of the weights and inputs that it is tried on.
    """
    case = _Case.draw(cell if isinstance(cell, Cell) else cell(_SIZE), np.random.default_rng(seed))
    before = allow_tf32(False)
    try:
        _check_declarations(case)
        _check_lanes(case)
        _check_scan(case, equations)
        _check_gradients(case, np.random.default_rng(seed + 1))
    finally:
        allow_tf32(before)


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
            return rng.standard_normal(shape, np.float32)

        declared = cell.weights(_FEATURES)
        projects = type(cell).project is not Cell.project or declared.keys() >= {"weight_input", "bias_input"}
        _require(projects, "weights() must hold weight_input and bias_input")
        spread = cell.size**-0.5
        values = {name: w.draw(rng, spread) + spread / 2 * normal(*w.shape) for name, w in declared.items()}
        values |= {f"initial {name}": normal(cell.size) / 2 for name in cell.state_names}
        values["the inputs"] = normal(_STEPS, _LANES, _FEATURES)
        valid, resets = np.ones((_STEPS, _LANES), bool), np.zeros((_STEPS, _LANES), bool)
        valid[4:, 1] = valid[2, 2] = False
        resets[0, 1] = resets[3, 0] = resets[5, 2] = True
        return cls(cell, values, tuple(normal(_LANES, cell.size) / 2 for _ in cell.state_names), valid, resets)

    def initial(self, values: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(values[f"initial {name}"] for name in self.cell.state_names)

    def step(self, inputs: np.ndarray, state: tuple[np.ndarray, ...], weights: Arrays) -> Any:
        """The cell's own step, as `Equations`."""
        tensors = {name: tf.constant(weight) for name, weight in weights.items()}
        projected = self.cell.project(tf.constant(inputs), Product(tensors))
        return self.cell.step(projected, tuple(map(tf.constant, state)), Product(tensors))

    def plain(self, values: Mapping[str, Tensor]) -> Any:
        projected = like_window(self.cell.project(flat(values["the inputs"]), Product(values)), values["the inputs"])
        masks = tf.constant(self.valid), tf.constant(self.resets)
        return scan(self.cell, values, projected, tuple(map(tf.constant, self.state)), self.initial(values), *masks)

    def fast(self, kind: type, values: Mapping[str, Tensor]) -> Any:
        given = tuple(map(tf.constant, self.state)), self.initial(values), tf.constant(self.valid)
        return kind(self.cell, learned_initial=True)(values, values["the inputs"], *given, tf.constant(self.resets))

    def tensors(self) -> dict[str, Tensor]:
        return {name: tf.constant(value) for name, value in self.values.items()}


def _check_declarations(case: _Case) -> None:
    cell = case.cell
    for name, weight in cell.weights(_FEATURES).items():
        first, again = (weight.draw(np.random.default_rng(0)) for _ in range(2))
        problem = f"the first value of {name} must follow the seed: draw it with np.random's own functions"
        _require(np.array_equal(first, again), problem)
    step = case.step(case.values["the inputs"][0], case.state, case.values)
    _require(len(step.state) == len(cell.state_names), f"step() must return a state for each of {cell.state_names}")
    _require(set(step.gates) == set(cell.gate_names), f"step() gives {set(step.gates)}, but gate_names differs")
    _require(cell.keep_gate in (None, *cell.gate_names), "keep_gate must be one of gate_names")
    _require(not set(cell.gate_names) & set(cell.state_names), "a gate has the name of a part of the state")
    for name, tensor in _results(cell, step).items():
        _require(tuple(tensor.shape) == (_LANES, cell.size), f"{name} must be [lanes, size], and is {tensor.shape}")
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
    state = case.state
    captured = {"the output": scanned.outputs} | scanned.gates
    for t, (valid, resets) in enumerate(zip(case.valid[..., None], case.resets[..., None], strict=True)):
        state = tuple(np.where(resets, *pair) for pair in zip(case.initial(case.values), state, strict=True))
        step = (equations or case.step)(case.values["the inputs"][t], state, case.values)
        for name, expected in _results(case.cell, step).items():
            against = "the equations" if equations else "step()"
            _close(captured[name][t] * valid, expected * valid, f"{name} differs from {against} at step {t}")
        state = tuple(np.where(valid, *pair) for pair in zip(step[1], state, strict=True))
    _close(scanned.state, state, "the last state is not that of each lane's last real step")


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
        _close(fast_state, state, "the training scan's last state differs from the plain scan's")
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


def _results(cell: Cell, step: Any) -> dict[str, Any]:
    output, state, gates = step
    return {"the output": output, **gates, **dict(zip(cell.state_names, state, strict=True))}


def _close(actual: Any, expected: Any, problem: str, tolerance: float = 1e-5) -> None:
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), tolerance, tolerance, False, problem)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)
