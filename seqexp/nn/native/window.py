"""A cell's two operations for one shape of window: the scan, and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from seqexp.nn.cell import Cell, State
from seqexp.nn.native.expressions import Buffer
from seqexp.nn.native.gradient import BackwardStep
from seqexp.nn.native.kernel import Kernel, Layout
from seqexp.nn.native.loops import Planner, read, written
from seqexp.nn.native.operation import Operation
from seqexp.nn.native.target import Target
from seqexp.nn.native.tracing import TracedStep
from seqexp.nn.runtime import Tensor, tf

FEWEST_LANES = 4
LEAST_WORK = 4_000_000
"""In multiplications. A smaller share is done before a thread has started."""


class WindowKernels:
    """The code for inputs of the shape [T,B,F], on up to so many `threads`."""

    def __init__(self, cell: Cell, learned_initial: bool, shape: tuple[int, ...], threads: int, target: Target) -> None:
        steps, lanes, features = shape
        self.step = step = TracedStep(cell, features, learned_initial)
        self.back = back = BackwardStep(step)
        planner = Planner()
        onward, backward = planner.plan(step.program.instructions), planner.plan(back.instructions)
        recorded = (written(onward) | set(step.before)) & read(backward)
        for buffer in recorded.union(*(term for terms in back.d_matrices.values() for term in terms)):
            buffer.rows = "window"

        self.learned = [*step.initial, *step.shared.values()]
        work = steps * lanes * sum(buffer.height * buffer.width for buffer in self.learned)
        layout = Layout(steps, lanes, max(1, min(threads, lanes // FEWEST_LANES, work // LEAST_WORK)), target)
        given = [step.inputs, step.valid, step.resets, *self.learned]
        first = {part: Buffer(part.width, is_tensor=True) for part in step.after}
        self.forward = Kernel(layout, [*given, *first.values()], [step.outputs, *step.after])
        self.forward.scan(onward, dict(zip(step.before, step.after, strict=True)), first)

        d_matrices = {Buffer(one.width, "shared", one.height, True): terms for one, terms in back.d_matrices.items()}
        gradients = [back.d_inputs, *back.d_vectors.values(), *d_matrices]
        self.backward = Kernel(layout, [*given, self.forward, back.d_outputs], gradients)
        zeroed = dict.fromkeys([*back.d_before, *back.d_vectors.values()])
        self.backward.scan(backward, dict(zip(back.d_after, back.d_before, strict=True)), zeroed, backward=True)
        self.backward.outer_products(d_matrices)


class CompiledWindow:
    """Takes what `WindowKernels` takes, and is called as a `FastScan` is."""

    def __init__(self, *described: Any) -> None:
        kernels = WindowKernels(*described)
        self.step, self.learned = kernels.step, kernels.learned
        self.vectors, self.matrices = list(kernels.back.d_vectors), list(kernels.back.d_matrices)
        self.forward, self.backward = Operation(kernels.forward), Operation(kernels.backward)

    def __call__(
        self,
        weights: Mapping[str, Tensor],
        inputs_TBF: Tensor,
        state: State,
        initial: State,
        valid_TB: Tensor,
        resets_TB: Tensor,
    ) -> tuple[Tensor, State]:
        # The code trusts these shapes, and would read past the end of a smaller tensor.
        masks = [tf.cast(tf.ensure_shape(mask, inputs_TBF.shape[:2]), tf.float32) for mask in (valid_TB, resets_TB)]
        state = tuple(tf.stop_gradient(tf.ensure_shape(part, self.forward.shapes[-1])) for part in state)
        learned = [*map(tf.convert_to_tensor, initial[: len(self.step.initial)]), *self.step.shared_values(weights)]
        for value, buffer in zip(learned, self.learned, strict=True):
            if value.shape.num_elements() != buffer.height * buffer.width:
                raise ValueError(f"A weight of {value.shape} is not what the cell declares for {inputs_TBF.shape}.")

        @tf.custom_gradient
        def run(inputs: Tensor, *values: Tensor) -> tuple[list[Tensor], Callable[..., Any]]:
            given = [inputs, *masks, *values]
            workspace, *results = self.forward([*given, *state])

            def gradient(d_outputs: Tensor, *_: Tensor) -> list[Tensor]:
                d_inputs, *found = self.backward([*given, workspace, tf.convert_to_tensor(d_outputs)])[1:]
                terms: dict[Buffer, list[Tensor]] = {buffer: [] for buffer in self.learned}
                for index, (buffer, d) in enumerate(zip([*self.vectors, *self.matrices], found, strict=True)):
                    terms[buffer].append(tf.reduce_sum(d, 0) if index < len(self.vectors) else d)
                return [d_inputs, *map(_sum_like, values, terms.values())]

            return results, gradient

        outputs, *last = run(inputs_TBF, *learned)
        return outputs, tuple(map(tf.stop_gradient, last))


def _sum_like(value: Tensor, terms: list[Tensor]) -> Tensor:
    shaped = [term if term.shape == value.shape else tf.reshape(term, value.shape) for term in terms]
    return sum(shaped[1:], shaped[0]) if shaped else tf.zeros_like(value)
