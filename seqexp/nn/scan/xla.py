"""The XLA scan for training, whose backward pass is derived from the cell's forward equations.

Autodiff through a loop makes T small products for each matrix's gradient. Here the forward loop records what goes
into and comes out of each recurrent product. The backward loop replays each step under a tape, with the products
swapped for their records, and each matrix's gradient is one large product after it. Only the two loops are compiled
by XLA: the large products are quicker outside, with oneDNN.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from seqexp.backend import device
from seqexp.backend.process import threads_per_replica
from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product, State
from seqexp.nn.products import flat, like_window, matmul
from seqexp.nn.scan.reference import loop, masked_step

WIDEST_ON_ONE_CORE = 400
FEWEST_LANES = 8


class _Call(NamedTuple):
    matrix: str
    bias: str | None


class _Recorder(Product):
    """Notes each product of a step, and which other weights it reads."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__(weights)
        self.calls: list[_Call] = []
        self.lefts: list[Tensor] = []
        self.results: list[Tensor] = []
        self.others: set[str] = set()

    def __call__(self, name: str, left: Tensor, bias: str | None = None) -> Tensor:
        self.calls.append(_Call(name, bias))
        self.lefts.append(left)
        self.results.append(super().__call__(name, left, bias))
        return self.results[-1]

    def weight(self, name: str) -> Tensor:
        self.others.add(name)
        return super().weight(name)


class _Replayer(Product):
    """Gives the recorded results in their order, each with the true product's gradient to its left side."""

    def __init__(self, others: Mapping[str, Tensor], transposed: Mapping[str, Tensor], results: list[Tensor]) -> None:
        super().__init__(others)
        self.transposed, self.results = transposed, iter(results)

    def __call__(self, name: str, left: Tensor, bias: str | None = None) -> Tensor:
        @tf.custom_gradient
        def replay(left: Tensor, result: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
            return tf.identity(result), lambda d_result: (tf.matmul(d_result, self.transposed[name]), d_result)

        return replay(left, next(self.results))


class Projector(Product):
    """Makes a whole window's products, in the precision of training."""

    def __init__(self, weights: Mapping[str, Tensor], precision: str) -> None:
        super().__init__(weights, partial(matmul, precision=precision))

    def __call__(self, name: str, left: Tensor, bias: str | None = None) -> Tensor:
        result = super().__call__(name, left)
        return tf.nn.bias_add(result, self.weights[bias]) if bias else result  # this one fuses with the product


class XlaScan:
    """Like `scan` on every real step, but without gates and for a fixed T. Outputs on padding mean nothing."""

    def __init__(self, cell: Cell, learned_initial: bool, precision: str = "float32") -> None:
        self.cell, self.learned_initial, self.precision = cell, learned_initial, precision
        seen = _Recorder({name: tf.zeros(weight.shape) for name, weight in cell.weights(1).items()})
        product = Product(seen.weights)
        projected = cell.project(cell.expand(tf.zeros((1, 1)), product), product)
        cell.step(projected, tuple(tf.zeros((1, *shape)) for shape in cell.state_shapes.values()), seen)
        self.calls, self.others = seen.calls, sorted(seen.others)
        self.matrices = sorted({call.matrix for call in self.calls})
        self.names = sorted({name for call in self.calls for name in call if name} | seen.others)
        self.forward = tf.function(self._forward, jit_compile=True, autograph=False)
        self.backward = tf.function(self._backward, jit_compile=True, autograph=False)

    def __call__(
        self,
        weights: Mapping[str, Tensor],
        inputs_TBF: Tensor,
        state: State,
        initial: State,
        valid_TB: Tensor,
        resets_TB: Tensor,
    ) -> tuple[Tensor, State]:
        """Project the inputs and scan them. Returns the outputs and the last state. No gradient crosses an edge."""
        groups = self._groups(valid_TB.shape[1])
        outputs, lasts = [], []
        for inputs, valid, resets, *own in zip(
            *(tf.split(tensor, groups, axis=1) for tensor in (inputs_TBF, valid_TB, resets_TB)),
            *(tf.split(part, groups) for part in state),
            strict=True,
        ):
            projected = like_window(self.cell.project(flat(inputs), Projector(weights, self.precision)), inputs)
            output, last = self._scan(weights, projected, tuple(own), initial, valid, resets)
            outputs.append(output)
            lasts.append(last)
        return tf.concat(outputs, axis=1), tuple(tf.concat(parts, axis=0) for parts in zip(*lasts, strict=True))

    def _groups(self, lanes: int) -> int:
        """A small cell's loop keeps one core busy. Lanes are independent, so groups of them run side by side."""
        if self.cell.size > WIDEST_ON_ONE_CORE or device.current().is_gpu:
            return 1
        most = min(threads_per_replica(), lanes // FEWEST_LANES)
        return max((groups for groups in range(2, most + 1) if lanes % groups == 0), default=1)

    def _scan(
        self,
        weights: Mapping[str, Tensor],
        projected_TBG: Tensor,
        state: State,
        initial: State,
        valid_TB: Tensor,
        resets_TB: Tensor,
    ) -> tuple[Tensor, State]:
        @tf.custom_gradient
        def run(projected: Tensor, initial: State, values: list[Tensor]) -> tuple[Any, Callable[..., Any]]:
            # A tape that saw the compiled loops would have TensorFlow build its own gradient of them too.
            projected, initial, values = tf.nest.map_structure(tf.stop_gradient, (projected, initial, values))
            weights = dict(zip(self.names, values, strict=True))
            given = (weights, projected, initial, valid_TB, resets_TB)
            outputs, last, states, lefts, results, _ = self.forward(*given, state)

            def gradient(d_outputs: Tensor, *_: Tensor) -> tuple[Any, ...]:
                d_projected, d_results, d_initial, d_weights = self.backward(*given, states, results, d_outputs)
                for call, left, d_result in zip(self.calls, lefts, d_results, strict=True):
                    d_result = flat(d_projected if d_result is None else d_result)
                    _add(d_weights, call.matrix, matmul(flat(left), d_result, self.precision, transpose_a=True))
                    if call.bias:
                        _add(d_weights, call.bias, tf.raw_ops.BiasAddGrad(out_backprop=d_result))
                return d_projected, d_initial, [d_weights[name] for name in self.names]

            return (outputs, *last), gradient

        state = tuple(tf.stop_gradient(part) for part in state)
        read = tf.convert_to_tensor
        outputs, *last = run(projected_TBG, tuple(map(read, initial)), [read(weights[name]) for name in self.names])
        return outputs, tuple(tf.stop_gradient(part) for part in last)

    def _forward(
        self, weights: dict[str, Tensor], projected: Tensor, initial: State, valid: Tensor, resets: Tensor, state: State
    ) -> tuple[Tensor, State, list[Tensor], list[Tensor], list[Tensor], Tensor]:
        def advance(t: Tensor, carried: tuple[State, Tensor]) -> tuple[Any, list[Tensor]]:
            seen = _Recorder(weights)
            state = carried[0]
            step = masked_step(self.cell, projected[t], state, initial, valid[t], resets[t], seen)
            saved = [step.output, *state, *seen.lefts, *seen.results]
            return (step.state, carried[1] + _touch_sigmoids()), saved

        parts, calls = len(state), len(self.calls)
        (last, touched), (outputs, *saved) = loop(
            advance, (state, tf.zeros(())), projected.shape[0], 1 + parts + 2 * calls
        )
        return outputs, last, saved[:parts], saved[parts : parts + calls], saved[parts + calls :], touched

    def _backward(
        self,
        weights: dict[str, Tensor],
        projected: Tensor,
        initial: State,
        valid: Tensor,
        resets: Tensor,
        states: list[Tensor],
        results: list[Tensor],
        d_outputs: Tensor,
    ) -> tuple[Tensor, list[Tensor], State, dict[str, Tensor]]:
        transposed = {name: tf.transpose(weights[name]) for name in self.matrices}
        shared = ({name: weights[name] for name in self.others}, initial if self.learned_initial else ())
        same: set[int] = set()

        def step_back(t: Tensor, carried: tuple[State, Any]) -> tuple[Any, list[Tensor]]:
            d_state, d_shared = carried
            own = (projected[t], tuple(part[t] for part in states), [result[t] for result in results])
            with tf.GradientTape() as tape:
                tape.watch([own, shared])
                replayer = _Replayer(shared[0], transposed, own[2])
                step = masked_step(self.cell, own[0], own[1], initial, valid[t], resets[t], replayer)
                # Identities keep the targets apart where the cell's output is also its state.
                targets = [tf.identity(target) for target in (step.output, *step.state)]
            d_own, d_step = tape.gradient(targets, [own, shared], [d_outputs[t], *d_state], "zero")
            # Where a product is simply added to the projection, one record of their common gradient serves both.
            same.update(index for index, d_result in enumerate(d_own[2]) if d_result is d_own[0])
            d_results = [0.0 if index in same else d_result for index, d_result in enumerate(d_own[2])]
            return (d_own[1], tf.nest.map_structure(tf.add, d_shared, d_step)), [d_own[0], *d_results]

        first = (tuple(tf.zeros_like(part[0]) for part in states), tf.nest.map_structure(tf.zeros_like, shared))
        (_, (d_others, d_initial)), (d_projected, *d_results) = loop(
            step_back, first, projected.shape[0], 1 + len(results), backward=True
        )
        d_results = [None if index in same else d_result for index, d_result in enumerate(d_results)]
        return d_projected, d_results, d_initial or tuple(map(tf.zeros_like, initial)), d_others


def _touch_sigmoids() -> Tensor:
    """A number that reads each sigmoid of the step being traced, so that XLA gives each a loop of its own.

    On a CPU it would fuse a sigmoid that has one reader into a GRU's tanh, and that loop is not vectorised: five times
    slower. On a GPU, each further loop is a further kernel to launch.
    """
    if device.current().is_gpu:
        return 0.0
    sigmoids = [op.outputs[0] for op in tf.compat.v1.get_default_graph().get_operations() if op.type == "Sigmoid"]
    return sum(tf.cast(tf.reshape(sigmoid, (-1,))[0], tf.float32) for sigmoid in sigmoids)


def _add(sums: dict[str, Tensor], name: str, term: Tensor) -> None:
    sums[name] = sums[name] + term if name in sums else term
