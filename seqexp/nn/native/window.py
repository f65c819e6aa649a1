"""A cell's operations for one shape of window: the scan and its gradient, or the scan with its gates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from seqexp.nn.cell import Cell, State
from seqexp.nn.native.expressions import Buffer, Multiplication
from seqexp.nn.native.gradient import BackwardStep
from seqexp.nn.native.kernel import Kernel, Layout
from seqexp.nn.native.loops import Loop, Planner, read, written
from seqexp.nn.native.operation import Operation
from seqexp.nn.native.target import Target
from seqexp.nn.native.tracing import TracedStep
from seqexp.nn.runtime import Tensor, tf
from seqexp.nn.scan import Scanned

FEWEST_LANES = 4
LEAST_WORK = 4_000_000
"""In multiplications. A smaller share is done before a thread has started."""


class WindowKernels:
    """The code for inputs of the shape [T,B,F], on up to so many `threads`."""

    def __init__(self, cell: Cell, learned_initial: bool, shape: tuple[int, ...], threads: int, target: Target) -> None:
        self.step = step = TracedStep(cell, shape[2], learned_initial)
        self.back = back = BackwardStep(step)
        planner = Planner()
        onward, backward = planner.plan(step.program.instructions), planner.plan(back.instructions)
        recorded = (written(onward) | set(step.before)) & read(backward)
        for buffer in recorded.union(*(term for terms in back.d_matrices.values() for term in terms)):
            buffer.rows = "window"

        self.forward = forward_kernel(step, onward, shape, threads, target)
        d_matrices = {Buffer(one.width, "shared", one.height, True): terms for one, terms in back.d_matrices.items()}
        gradients = [back.d_inputs, *back.d_vectors.values(), *d_matrices]
        self.backward = Kernel(self.forward.layout, [*step.given, self.forward, back.d_outputs], gradients)
        zeroed = dict.fromkeys([*back.d_before, *back.d_vectors.values()])
        self.backward.scan(backward, dict(zip(back.d_after, back.d_before, strict=True)), zeroed, backward=True)
        self.backward.outer_products(d_matrices)


def forward_kernel(
    step: TracedStep, stages: list[Loop | Multiplication], shape: tuple[int, ...], threads: int, target: Target
) -> Kernel:
    """It takes what the step is `given` and the first state, and gives the outputs, the last state and any gates."""
    steps, lanes, _ = shape
    work = steps * lanes * sum(buffer.height * buffer.width for buffer in step.learned)
    layout = Layout(steps, lanes, max(1, min(threads, lanes // FEWEST_LANES, work // LEAST_WORK)), target)
    first = {part: Buffer(part.width, is_tensor=True) for part in step.after}
    kernel = Kernel(layout, [*step.given, *first.values()], [step.outputs, *step.after, *step.gates.values()])
    kernel.scan(stages, dict(zip(step.before, step.after, strict=True)), first)
    return kernel


class InferenceWindow:
    """The scan alone, with its gates, for a cell that reads [T,B,F]. It is called as `scan` is."""

    def __init__(self, cell: Cell, learned_initial: bool, shape: tuple[int, ...], threads: int, target: Target) -> None:
        self.step = step = TracedStep(cell, shape[2], learned_initial, inference=True)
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
    """Takes what `WindowKernels` takes, and is called as a `FastScan` is."""

    def __init__(self, *described: Any) -> None:
        kernels = WindowKernels(*described)
        self.step = kernels.step
        self.vectors, self.matrices = list(kernels.back.d_vectors), list(kernels.back.d_matrices)
        self.forward, self.backward = Operation(kernels.forward), Operation(kernels.backward)

    def __call__(self, weights: Mapping[str, Tensor], inputs_TBF: Tensor, *rest: Any) -> tuple[Tensor, State]:
        masks, learned, state = _checked(self.step, inputs_TBF.shape, weights, *rest)

        @tf.custom_gradient
        def run(inputs: Tensor, *values: Tensor) -> tuple[list[Tensor], Callable[..., Any]]:
            given = [inputs, *masks, *values]
            workspace, *results = self.forward([*given, *state])

            def gradient(d_outputs: Tensor, *_: Tensor) -> list[Tensor]:
                d_inputs, *found = self.backward([*given, workspace, tf.convert_to_tensor(d_outputs)])[1:]
                terms: dict[Buffer, list[Tensor]] = {buffer: [] for buffer in self.step.learned}
                for index, (buffer, d) in enumerate(zip([*self.vectors, *self.matrices], found, strict=True)):
                    terms[buffer].append(tf.reduce_sum(d, 0) if index < len(self.vectors) else d)
                return [d_inputs, *map(_sum_like, values, terms.values())]

            return results, gradient

        outputs, *last = run(inputs_TBF, *learned)
        return outputs, tuple(map(tf.stop_gradient, last))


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
