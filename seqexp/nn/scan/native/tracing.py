"""Trace a cell's projection and step into a TensorFlow graph, and translate that into expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial, reduce
from operator import add, mul, neg, sub, truediv
from typing import Any

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product
from seqexp.nn.scan.native.expressions import Buffer, Node, Program, Row, Unsupported, apply, where, width_of

_less, _at_most, _equal = (partial(apply, kind) for kind in ("less", "at_most", "equal"))

# At a tie, each `where` takes the side to which TensorFlow gives the gradient.
ELEMENTWISE: dict[str, Callable[..., Node]] = {
    **{name: partial(apply, name.lower()) for name in ("Sigmoid", "Tanh", "Exp", "Log", "Softplus", "Sqrt")},
    "Identity": lambda x: x,
    "Cast": lambda x: x,  # of a truth to a number: `_translate` refuses any other
    "StopGradient": partial(apply, "stop"),
    "ZerosLike": lambda x: x.program.constant(0, x.width),
    "OnesLike": lambda x: x.program.constant(1, x.width),
    "AddV2": add,
    "BiasAdd": add,
    "AddN": lambda *terms: reduce(add, terms),
    "Sub": sub,
    "Mul": mul,
    "RealDiv": truediv,
    "Neg": neg,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda x, y: (x - y) * (x - y),
    "Reciprocal": lambda x: apply("divide", 1.0, x),
    "Rsqrt": lambda x: apply("divide", 1.0, apply("sqrt", x)),
    "Abs": lambda x: x * (_less(0.0, x) - _less(x, 0.0)),
    "Softsign": lambda x: x / (where(_less(x, 0.0), -x, x) + 1.0),
    "Relu": lambda x: where(_at_most(x, 0.0), 0.0, x),
    "Maximum": lambda x, y: where(_less(x, y), y, where(_equal(y, y), x, y)),
    "Minimum": lambda x, y: where(_less(y, x), y, where(_equal(y, y), x, y)),
    "SelectV2": where,
    "Less": _less,
    "LessEqual": _at_most,
    "Greater": lambda x, y: _less(y, x),
    "GreaterEqual": lambda x, y: _at_most(y, x),
    "Equal": _equal,
    "LogicalAnd": mul,
    "LogicalNot": lambda x: 1.0 - x,
}


class TracedStep:
    """One step of a cell, with its reset and its mask, as a `program`. Raises `Unsupported` if it cannot be one.

    What depends on the weights alone is left to TensorFlow, which computes and differentiates it once for a window.
    If they come `projected`, it does so with the inputs too, and in training masks them first. For `inference`, the
    step stores its `gates`.
    """

    def __init__(
        self, cell: Cell, features: int, learned_initial: bool, projected: bool = False, inference: bool = False
    ) -> None:
        self.program = program = Program()
        function, self._weights, given, (projection, *results) = _graph_of(cell, features, projected, inference)
        self.inputs, self.valid, self.resets, self.outputs = (
            Buffer(width, "window", is_tensor=True) for width in (given[0].shape[1], 1, 1, cell.size)
        )
        watched = [*cell.gate_names, *cell.state_names] if inference else []
        self.gates = {name: Buffer(cell.size, "window", is_tensor=True) for name in watched}
        self.before = [Buffer(cell.size) for _ in cell.state_names]
        self.after = [Buffer(cell.size, is_tensor=True) for _ in cell.state_names]
        self.initial = [Buffer(cell.size, "shared", is_tensor=True) for _ in cell.state_names if learned_initial]
        self.shared: dict[str, Buffer] = {}
        """By the tensor's name: the weights that the step reads, and what it computes from them alone."""

        valid, resets = program.load(self.valid), program.load(self.resets)
        firsts = [*map(program.load, self.initial)] or [program.constant(0)] * len(self.before)
        state = [where(resets, first, program.load(part)) for first, part in zip(firsts, self.before, strict=True)]
        inputs = program.load(self.inputs)
        leaves = [inputs if projected and not inference else where(valid, inputs, 0.0), *state]
        self._rows: dict[str, Row] = {tensor.name: (leaf,) for tensor, leaf in zip(given, leaves, strict=True)}
        for operation in _leading_to(results):
            if any(tensor.name in self._rows for tensor in operation.inputs):
                names = (tensor.name for tensor in operation.outputs)
                self._rows |= zip(names, self._translate(operation), strict=True)

        projecting = (op.inputs[1].shape for op in _leading_to([projection]) if op.type == "MatMul")
        self.in_projection = sum(shape.num_elements() or 0 for shape in projecting)
        """The weights in the products of the cell's `project`."""

        self.output, *rest = map(self._row, results)
        if any(width_of(row) != cell.size for row in (self.output, *rest)):
            raise Unsupported("its output, its state or a gate is not [lanes, size]")
        following, gates = rest[: len(state)], rest[len(state) :]
        self.held = [
            tuple(where(valid, *pair) for pair in program.aligned([new, (old,)]))
            for new, old in zip(following, state, strict=True)
        ]
        for row, buffer in zip([self.output, *self.held], [self.outputs, *self.after], strict=True):
            program.store(row, buffer)
        for row, buffer in zip([*gates, *self.held], self.gates.values(), strict=False):
            program.store(row, buffer)
        self._derived = [name for name in self.shared if name not in self._weights]
        self._derive: Any = function.prune(list(self._weights), self._derived) if self._derived else lambda *_: []

    @property
    def learned(self) -> list[Buffer]:
        """The initial state, if it is learned, and `shared`."""
        return [*self.initial, *self.shared.values()]

    @property
    def given(self) -> list[Buffer]:
        """What the step reads, beside the state."""
        return [self.inputs, self.valid, self.resets, *self.learned]

    def shared_values(self, weights: Mapping[str, Tensor]) -> list[Tensor]:
        """What each of `shared` holds, given the cell's weights."""
        values = {tensor: tf.convert_to_tensor(weights[name]) for tensor, name in self._weights.items()}
        values |= zip(self._derived, self._derive(*values.values()), strict=True)
        return [tf.cast(values[name], tf.float32) for name in self.shared]

    def _translate(self, operation: Any) -> list[Row]:
        """A row for each of the operation's outputs."""
        program = self.program
        kind, inputs = operation.type, list(operation.inputs)
        refusal = Unsupported(f"it uses the operation {kind}, on tensors of {', '.join(str(x.shape) for x in inputs)}")
        if not all(map(_is_row, operation.outputs)) or (kind == "Cast" and inputs[0].dtype != tf.bool):
            raise refusal
        if kind in ELEMENTWISE:
            return [tuple(ELEMENTWISE[kind](*nodes) for nodes in program.aligned([*map(self._row, inputs)]))]
        power = _number(inputs[1]) if kind == "Pow" else None
        if power in (2, 3, 4):
            return [tuple(reduce(mul, [node] * int(power)) for node in self._row(inputs[0]))]
        if kind == "MatMul" and not (operation.get_attr("transpose_a") or operation.get_attr("transpose_b")):
            return [(program.load(program.multiply(self._row(inputs[0]), self._shared(inputs[1])).result),)]
        if kind == "ConcatV2" and _is_last_axis(inputs[-1]):
            return [tuple(node for part in inputs[:-1] for node in self._row(part))]
        if kind in ("Split", "SplitV") and _is_last_axis(inputs[0 if kind == "Split" else 2]):
            whole = self._row(inputs[1 if kind == "Split" else 0])
            ends = np.cumsum([part.shape[1] for part in operation.outputs])
            return [program.columns(whole, int(start), int(end)) for start, end in zip([0, *ends], ends, strict=False)]
        start = _start_of_slice(operation) if kind == "StridedSlice" else None
        if start is not None:
            return [program.columns(self._row(inputs[0]), start, start + operation.outputs[0].shape[1])]
        if kind in ("Sum", "Mean") and _is_last_axis(inputs[1]):
            total = reduce(add, map(program.total, self._row(inputs[0])))
            return [(total / inputs[0].shape[1] if kind == "Mean" else total,)]
        raise refusal

    def _row(self, tensor: Tensor) -> Row:
        if tensor.name in self._rows:
            return self._rows[tensor.name]
        number = _number(tensor)
        if number is not None:
            return (self.program.constant(number),)
        buffer = self._shared(tensor)
        if buffer.height > 1:
            raise Unsupported(f"it treats a tensor of {tensor.shape} as if it had a row for each lane")
        return (self.program.load(buffer),)

    def _shared(self, tensor: Tensor) -> Buffer:
        if tensor.name in self._rows or not tensor.shape.is_fully_defined():
            raise Unsupported(f"it mixes lanes, or has a weight of the unknown shape {tensor.shape}")
        height, width = (1, 1, *tensor.shape)[-2:]
        return self.shared.setdefault(tensor.name, Buffer(width, "shared", height, is_tensor=True))


def _graph_of(
    cell: Cell, features: int, outside: bool, inference: bool
) -> tuple[Any, dict[str, str], list[Tensor], list[Tensor]]:
    """The function, each weight's name by its tensor's, the inputs and state, and the projection with the results."""
    declared, found = cell.weights(features), []

    def step(*tensors: Tensor) -> None:
        product = Product(dict(zip(declared, tensors, strict=False)))
        inputs, *state = tensors[len(declared) :]
        projected = cell.project(inputs, product)
        output, following, gates = cell.step(projected, tuple(state), product)
        names = {tensor.name: name for name, tensor in product.weights.items()}
        watched = [gates[name] for name in cell.gate_names if inference]
        found.extend([names, [projected if outside else inputs, *state], [projected, output, *following, *watched]])

    shapes: list[Any] = [weight.shape for weight in declared.values()]
    shapes += [(None, features), *[(None, cell.size)] * len(cell.state_names)]
    try:
        function = tf.compat.v1.wrap_function(step, [tf.TensorSpec(shape) for shape in shapes])
    except (TypeError, ValueError) as error:
        raise Unsupported(f"it cannot be traced for an unknown number of lanes: {error}") from error
    return (function, *found)  # type: ignore[return-value]


def _leading_to(results: list[Tensor]) -> list[Any]:
    """The operations that the results need, in the order in which the step made them."""
    operations, needed = results[0].graph.get_operations(), {tensor.op for tensor in results}
    for operation in reversed(operations):
        if operation in needed:
            needed.update(tensor.op for tensor in operation.inputs)
    return [operation for operation in operations if operation in needed]


def _is_row(tensor: Tensor) -> bool:
    shape = tensor.shape
    return shape.rank == 2 and shape[0] is None and bool(shape[1]) and tensor.dtype in (tf.float32, tf.bool)


def _number(tensor: Tensor) -> float | None:
    value = tf.get_static_value(tensor)
    return None if value is None or np.size(value) != 1 else float(np.ravel(value)[0])


def _is_last_axis(axis: Tensor) -> bool:
    return _number(axis) in (1, -1)


def _start_of_slice(operation: Any) -> int | None:
    """The `a` of `x[:, a:b]` or `x[..., a:b]`, and None for any other slice."""
    begin, _, strides = map(tf.get_static_value, operation.inputs[1:])
    no_begin, no_end, dots, added, dropped = (
        operation.get_attr(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    all_lanes = dots == 1 or (not dots and no_begin & no_end & 1)
    if begin is None or strides is None or list(strides) != [1, 1] or added or dropped or not all_lanes:
        return None
    return 0 if no_begin & 2 else slice(begin[1], None).indices(operation.inputs[0].shape[1])[0]
