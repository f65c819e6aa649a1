"""Unroll a cell over a window, with masks and resets. `xla` and `native` compute the same for training."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.capture import captured, captured_names
from seqexp.nn.cell import Cell, Product, State, Step
from seqexp.nn.products import Multiply, matmul


class Scanned(NamedTuple):
    """What a cell made of a window."""

    outputs: Tensor
    """[T,B,H]. On padding, the output before it, which at first is the state's first part if that can be one."""
    state: State
    gates: dict[str, Tensor]
    """[T,B,N] for each of `captured_names`. Gates are not masked."""


def scan(
    cell: Cell,
    weights: Mapping[str, Tensor],
    projected_TBG: Tensor,
    state: State,
    initial: State,
    valid_TB: Tensor,
    resets_TB: Tensor,
    multiply: Multiply = matmul,
) -> Scanned:
    """The plain loop: for any T and B, known or not, and differentiable by TensorFlow itself.

    `initial` holds each part of the state without the lanes: what a reset gives.
    """
    product = Product(weights, multiply)

    def advance(t: Tensor, carried: tuple[State, Tensor]) -> tuple[Any, Any]:
        step = masked_step(cell, projected_TBG[t], carried[0], initial, valid_TB[t], resets_TB[t], product)
        output_BH = tf.where(valid_TB[t][:, None], step.output, carried[1])
        return (step.state, output_BH), [output_BH, *captured(cell, step)]

    names = captured_names(cell)
    is_output = state[0].shape[1:] == (cell.size,)
    first = tuple(state), state[0] if is_output else tf.tile(tf.zeros_like(projected_TBG[0, :, :1]), (1, cell.size))
    steps = projected_TBG.shape[0] or tf.shape(projected_TBG)[0]
    (last, _), (outputs, *gates) = loop(advance, first, steps, 1 + len(names), projected_TBG.dtype)
    return Scanned(outputs, last, dict(zip(names, gates, strict=True)))


def compiled_scan(cell: Cell, multiply: Multiply) -> Callable[..., Scanned]:
    """`scan` for one cell, compiled by XLA for each shape that it meets."""
    return tf.function(partial(scan, cell, multiply=multiply), jit_compile=True, autograph=False)


def masked_step(
    cell: Cell, projected_BG: Tensor, state: State, initial: State, valid_B: Tensor, resets_B: Tensor, product: Product
) -> Step:
    """One step: reset before it, and hold the state on padding. A select, unlike a product with 0, stops NaN."""
    state = tuple(tf.where(_like(resets_B, part), first, part) for first, part in zip(initial, state, strict=True))
    step = cell.step(projected_BG, state, product)
    held = tuple(tf.where(_like(valid_B, old), new, old) for new, old in zip(step.state, state, strict=True))
    return Step(step.output, held, step.gates)


def _like(mask_B: Tensor, part: Tensor) -> Tensor:
    return mask_B[(slice(None), *[None] * (len(part.shape) - 1))]


def loop(
    advance: Callable[[Tensor, Any], tuple[Any, list[Tensor]]],
    carried: Any,
    steps: Any,
    results: int,
    dtype: Any = "float32",
    backward: bool = False,
) -> tuple[Any, list[Tensor]]:
    """Call `advance(t, carried) -> (carried, results)` for each step, and stack each result over the steps."""

    def body(count: Tensor, carried: Any, arrays: list[Any]) -> tuple[Tensor, Any, list[Any]]:
        t = steps - 1 - count if backward else count
        after, values = advance(t, carried)
        after = tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), after, carried)
        return count + 1, after, [array.write(t, value) for array, value in zip(arrays, values, strict=True)]

    arrays = [tf.TensorArray(dtype, steps) for _ in range(results)]
    _, carried, arrays = tf.while_loop(lambda count, *_: count < steps, body, (0, carried, arrays))
    return carried, [array.stack() for array in arrays]
