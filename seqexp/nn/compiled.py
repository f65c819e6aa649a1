"""Compile a function with XLA, and compute it again for its gradient, but for the results that it marks as `saved`.

TensorFlow's own gradient of a compiled function would write out every intermediate result, and keep them all.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from seqexp.backend.runtime import Tensor, tf

Results = tuple[Tensor, ...]

_SAVING: ContextVar[tuple[Any, Callable[[Tensor], Tensor]] | None] = ContextVar("saving", default=None)
"""The graph that a `Compiled` is tracing, and what `saved` does there."""


def saved(result: Tensor) -> Tensor:
    """Mark a result that is quicker to keep than to compute again, such as a product. Its value is unchanged."""
    saving = _SAVING.get()
    if saving is None or saving[0] is not tf.compat.v1.get_default_graph():
        return result
    return saving[1](result)


class Compiled:
    """A `function` of tensors, or of tuples and dictionaries of them, whose last two are a window's masks."""

    def __init__(self, function: Callable[..., Results]) -> None:
        self.function = function
        self.forward = tf.function(self._forward, jit_compile=True, autograph=False)
        self.backward = tf.function(self._backward, jit_compile=True, autograph=False)

    def __call__(self, *arguments: Any) -> Results:
        given, masks = arguments[:-2], arguments[-2:]

        @tf.custom_gradient
        def run(*leaves: Tensor) -> tuple[Results, Callable[..., Any]]:
            # A tape that saw the compiled function would have TensorFlow build its own gradient of it too.
            own = tf.nest.pack_sequence_as(given, [tf.stop_gradient(leaf) for leaf in leaves])
            results, records = self.forward(own, masks)
            return results, lambda *d_results: self.backward(own, masks, records, d_results)

        return run(*tf.nest.flatten(given))

    def _forward(self, given: Any, masks: Any) -> tuple[Results, list[Tensor]]:
        records = []

        def record(result: Tensor) -> Tensor:
            records.append(result)
            return result

        return self._trace(record, *given, *masks), records

    def _backward(self, given: Any, masks: Any, records: list[Tensor], d_results: Results) -> list[Tensor | None]:
        remaining, leaves = iter(records), tf.nest.flatten(given)

        @tf.custom_gradient
        def replay(result: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return tf.identity(next(remaining)), lambda d: d  # nothing reads `result` now, so XLA leaves it out

        with tf.GradientTape() as tape:
            tape.watch(leaves)
            # Identities keep the results apart where one tensor is given twice.
            results = [tf.identity(result) for result in self._trace(replay, *given, *masks)]
        return [d if d is None else tf.convert_to_tensor(d) for d in tape.gradient(results, leaves, list(d_results))]

    def _trace(self, on_saved: Callable[[Tensor], Tensor], *arguments: Any) -> Results:
        token = _SAVING.set((tf.compat.v1.get_default_graph(), on_saved))
        try:
            return self.function(*arguments)
        finally:
            _SAVING.reset(token)
