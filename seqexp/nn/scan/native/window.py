"""A cell's operations for one shape of window: the scan and its gradient, or the scan with its gates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product, State
from seqexp.nn.products import flat, like_window, masked_rows, matmul
from seqexp.nn.scan.native.expressions import Buffer, Multiplication
from seqexp.nn.scan.native.gradient import BackwardStep
from seqexp.nn.scan.native.kernel import Kernel, Layout
from seqexp.nn.scan.native.loops import Loop, Planner, read, written
from seqexp.nn.scan.native.operation import Operation
from seqexp.nn.scan.native.target import Target
from seqexp.nn.scan.native.tracing import TracedStep
from seqexp.nn.scan.reference import Scanned

FEWEST_LANES = 4
LEAST_WORK = 4_000_000
"""In multiplications. A smaller shard is done before a thread has started."""
LARGE_MATRIX = 100_000
"""In weights. Its products that need not be in the loop are left to TensorFlow, as one for the whole window."""
SHARD_COLUMNS_ABOVE = 400_000
"""A step with more weights divides its products by columns, so that each thread reads only its part of them.
A part is at least a quarter of this, or the threads would spend their time waiting for each other."""


class WindowKernels:
    """The code for inputs of the shape [T,B,F], on up to so many `threads`."""

    def __init__(
        self, cell: Cell, learned_initial: bool, shape: tuple[int, ...], threads: int, target: Target, precision: str
    ) -> None:
        step = TracedStep(cell, shape[2], learned_initial)
        self.projected, self.precision = step.in_projection > LARGE_MATRIX, precision
        self.step = step = TracedStep(cell, shape[2], learned_initial, projected=True) if self.projected else step
        self.back = back = BackwardStep(step)
        planner = Planner()
        forward, backward = planner.plan(step.program.instructions), planner.plan(back.instructions)
        recorded = (written(forward) | set(step.before)) & read(backward)
        for buffer in recorded.union(*(term for terms in back.d_matrices.values() for term in terms)):
            buffer.rows = "window"

        self.large = {
            matrix: terms for matrix, terms in back.d_matrices.items() if matrix.height * matrix.width > LARGE_MATRIX
        }
        """TensorFlow multiplies their terms, whose factors are the last outputs of the two kernels."""
        self.small = {
            matrix: Buffer(matrix.width, "shared", matrix.height)
            for matrix in back.d_matrices
            if matrix not in self.large
        }
        """With the buffer of each one's gradient."""
        outside = [term for terms in self.large.values() for term in terms]
        self.lefts = [*dict.fromkeys(term.left for term in outside)]
        gradients = [back.d_inputs, *back.d_vectors.values(), *self.small.values(), *(term.right for term in outside)]

        rounded = frozenset(self.large if precision == "bfloat16" else ())
        self.forward = forward_kernel(step, forward, shape, threads, target, self.lefts, rounded)
        given: list[Buffer | Kernel] = [*step.given, self.forward, *self.lefts, back.d_outputs]
        self.backward = Kernel(self.forward.layout, given, [*dict.fromkeys(gradients)])
        zeroed = dict.fromkeys([*back.d_before, *back.d_vectors.values()])
        self.backward.scan(backward, dict(zip(back.d_after, back.d_before, strict=True)), zeroed, backward=True)
        self.backward.outer_products({total: back.d_matrices[matrix] for matrix, total in self.small.items()})


def forward_kernel(
    step: TracedStep,
    stages: list[Loop | Multiplication],
    shape: tuple[int, ...],
    threads: int,
    target: Target,
    more: Sequence[Buffer] = (),
    rounded: frozenset[Buffer] = frozenset(),
) -> Kernel:
    """From what the step is `given` and the first state, to the outputs, the last state, any gates and `more`."""
    steps, lanes, _ = shape
    weights = sum(buffer.height * buffer.width for buffer in step.learned)
    shards = min(threads, steps * lanes * weights // LEAST_WORK)
    by_columns = shards > 1 and weights > SHARD_COLUMNS_ABOVE
    most = 4 * weights // SHARD_COLUMNS_ABOVE if by_columns else lanes // FEWEST_LANES
    layout = Layout(steps, lanes, max(1, min(shards, most)), target, by_columns, rounded)
    first = {part: Buffer(part.width, is_tensor=True) for part in step.after}
    kernel = Kernel(layout, [*step.given, *first.values()], [step.outputs, *step.after, *step.gates.values(), *more])
    kernel.scan(stages, dict(zip(step.before, step.after, strict=True)), first)
    return kernel


class InferenceWindow:
    """The scan alone, with its gates, for a cell that reads [T,B,F]. It is called as `scan` is."""

    def __init__(self, cell: Cell, learned_initial: bool, shape: tuple[int, ...], threads: int, target: Target) -> None:
        self.step = step = TracedStep(cell, shape[2], learned_initial, projected=True, inference=True)
        self.shape = *shape[:2], step.inputs.width
        self.forward = Operation(
            forward_kernel(step, Planner().plan(step.program.instructions), shape, threads, target)
        )

    def __call__(self, weights: Mapping[str, Tensor], projected_TBG: Tensor, *rest: Any) -> Scanned:
        masks, learned, state = _checked(self.step, self.shape, weights, *rest)
        _, outputs, *others = self.forward([tf.ensure_shape(projected_TBG, self.shape), *masks, *learned, *state])
        return Scanned(
            outputs, tuple(others[: len(state)]), dict(zip(self.step.gates, others[len(state) :], strict=True))
        )


class CompiledWindow:
    """Takes what `WindowKernels` takes, and is called as a `XlaScan` is."""

    def __init__(self, cell: Cell, *described: Any) -> None:
        kernels = WindowKernels(cell, *described)
        self.cell, self.step, self.projected, self.precision = cell, kernels.step, kernels.projected, kernels.precision
        self.d_inputs, self.d_vectors = kernels.back.d_inputs, kernels.back.d_vectors
        self.small, self.large, self.found = kernels.small, kernels.large, [*kernels.lefts, *kernels.backward.outputs]
        self.forward, self.backward = Operation(kernels.forward), Operation(kernels.backward)

    def __call__(self, weights: Mapping[str, Tensor], inputs_TBF: Tensor, *rest: Any) -> tuple[Tensor, State]:
        masks, learned, state = _checked(self.step, inputs_TBF.shape, weights, *rest)
        multiply = partial(matmul, precision=self.precision)
        if self.projected:
            inputs_NF = masked_rows(inputs_TBF, masks[0] > 0)
            inputs_TBF = like_window(self.cell.project(inputs_NF, Product(weights, multiply)), inputs_TBF)

        @tf.custom_gradient
        def run(inputs: Tensor, *values: Tensor) -> tuple[list[Tensor], Callable[..., Any]]:
            given = [inputs, *masks, *values]
            workspace, *results = self.forward([*given, *state])
            results, lefts = results[: 1 + len(state)], results[1 + len(state) :]

            def gradient(d_outputs: Tensor, *_: Tensor) -> list[Tensor]:
                _, *outputs = self.backward([*given, workspace, *lefts, tf.convert_to_tensor(d_outputs)])
                found = dict(zip(self.found, [*lefts, *outputs], strict=True))
                terms = (self._terms(buffer, found, multiply) for buffer in self.step.learned)
                return [found[self.d_inputs], *map(_sum_like, values, terms)]

            return results, gradient

        outputs, *last = run(inputs_TBF, *learned)
        return outputs, tuple(map(tf.stop_gradient, last))

    def _terms(self, learned: Buffer, found: Mapping[Buffer, Tensor], multiply: Callable[..., Tensor]) -> list[Tensor]:
        """What adds up to the gradient of a weight."""
        terms = [
            multiply(*(flat(found[factor]) for factor in term), transpose_a=True)
            for term in self.large.get(learned, ())
        ]
        if learned in self.small:
            terms.append(found[self.small[learned]])
        if learned in self.d_vectors:
            terms.append(tf.reduce_sum(found[self.d_vectors[learned]], 0))
        return terms


def _checked(
    step: TracedStep,
    shape: tuple[int, ...],
    weights: Mapping[str, Tensor],
    state: State,
    initial: State,
    valid_TB: Tensor,
    resets_TB: Tensor,
) -> tuple[list[Tensor], list[Tensor], State]:
    """The masks, the `learned` values and the state. The code trusts their shapes, and would read past a small one."""
    masks = [tf.cast(tf.ensure_shape(mask, shape[:2]), tf.float32) for mask in (valid_TB, resets_TB)]
    state = tuple(tf.stop_gradient(tf.ensure_shape(part, (shape[1], step.outputs.width))) for part in state)
    learned = [*map(tf.convert_to_tensor, initial[: len(step.initial)]), *step.shared_values(weights)]
    for value, buffer in zip(learned, step.learned, strict=True):
        if value.shape.num_elements() != buffer.height * buffer.width:
            raise ValueError(f"A weight of {value.shape} is not what the cell declares for {shape}.")
    return masks, learned, state


def _sum_like(value: Tensor, terms: list[Tensor]) -> Tensor:
    shaped = [term if term.shape == value.shape else tf.reshape(term, value.shape) for term in terms]
    return sum(shaped[1:], shaped[0]) if shaped else tf.zeros_like(value)
