"""What is logged and analysed of a step: its gates, and its state or a summary of it."""

from __future__ import annotations

from seqexp.backend.compile_cache import cached
from seqexp.backend.runtime import Tensor, tf
from seqexp.base.messages import log
from seqexp.errors import UserError
from seqexp.nn.cell import Cell, Product, Step
from seqexp.nn.shapes import check_shape, naming_shape_errors

_OUTPUT = "cell_output"
_LANES = 3


def units_name(cell: Cell) -> str:
    """What has a number for each unit: the first part of the state or, if that has another shape, the output."""
    name, shape = next(iter(cell.state_shapes.items()))
    return name if tuple(shape) == (cell.size,) else _OUTPUT


def captured_names(cell: Cell) -> list[str]:
    """The gates, the units and the state."""
    return list(dict.fromkeys([*cell.gate_names, units_name(cell), *cell.state_shapes]))


def captured(cell: Cell, step: Step) -> list[Tensor]:
    """[B,N] for each of `captured_names`. A matrix gives the root mean square of each head, its first axis."""
    found = {_OUTPUT: step.output, **step.gates}
    for name, part in zip(cell.state_shapes, step.state, strict=True):
        inner = list(range(2, part.shape.rank))
        found[name] = tf.sqrt(tf.reduce_mean(tf.square(part), inner)) if inner else part
    return [found[name] if found[name].shape.rank > 1 else found[name][:, None] for name in captured_names(cell)]


def captured_widths(cell: Cell) -> dict[str, int]:
    """The N of each of `captured_names`. It refuses a cell whose step does not give what it declares."""
    return cached(_widths, cell)


def _widths(cell: Cell) -> dict[str, int]:
    product = Product({name: tf.zeros(weight.shape) for name, weight in cell.weights(cell.size).items()})
    shapes = {name: (_LANES, *shape) for name, shape in cell.state_shapes.items()}
    with naming_shape_errors():
        projected_BG = cell.project(cell.expand(tf.zeros((_LANES, cell.size)), product), product)
        step = cell.step(projected_BG, tuple(map(tf.zeros, shapes.values())), product)
    if len(step.state) != len(shapes) or not set(cell.gate_names) <= set(step.gates):
        raise UserError(
            f"{type(cell).__name__}.step gives {len(step.state)} parts of the state and the gates {list(step.gates)}, "
            f"and the cell declares the parts {list(shapes)} and the gates {list(cell.gate_names)}."
        )
    if undeclared := [name for name in step.gates if name not in cell.gate_names]:
        log.warning(
            f"{type(cell).__name__}.step gives the gates {undeclared}, which are not logged or analysed. "
            f"To include them, set gate_names = {tuple(step.gates)} in the class before training, "
            f"and check that keep_gate (now {cell.keep_gate!r}) names the fraction of the state that a step keeps."
        )
    check_shape(cell, "step", "an output", step.output, (_LANES, cell.size))
    for (name, shape), part in zip(shapes.items(), step.state, strict=True):
        check_shape(cell, "step", f"a state `{name}`", part, shape)
    for name in cell.gate_names:
        check_shape(cell, "step", f"a gate `{name}`", step.gates[name], (_LANES, None))
    return {name: values.shape[1] for name, values in zip(captured_names(cell), captured(cell, step), strict=True)}
