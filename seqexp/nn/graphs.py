"""Call a function as a TensorFlow graph, at a tenth of what a call of a `tf.function` costs."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

from seqexp.nn.process import forgetting_gradients
from seqexp.nn.runtime import Tensor, load_tensorflow, tf


class _Trace(NamedTuple):
    function: Any
    """The concrete function, which owns the graph."""
    call: Callable[..., Any]
    captured: list[Tensor]
    rebuild: Callable[[list[Tensor]], Any]


class Graph:
    """Traces `function` once for each set of shapes. No gradient can be taken through a call.

    Its arguments are arrays or tensors, in tuples, lists and dictionaries that are the same at every call. So are its
    results, and they come as tensors.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.traces: dict[tuple[Any, ...], _Trace] = {}

    def __call__(self, *arguments: Any) -> Any:
        tf = load_tensorflow()
        leaves = tf.nest.flatten(arguments)
        tensors = [leaf if isinstance(leaf, tf.Tensor) else tf.constant(leaf) for leaf in leaves]
        key = tuple([tuple(leaf.shape) for leaf in leaves])
        if (trace := self.traces.get(key)) is None:
            trace = self.traces[key] = self._trace(arguments, tensors)
        return trace.rebuild(trace.call(*tensors, *trace.captured) or [])

    def _trace(self, arguments: Any, tensors: list[Tensor]) -> _Trace:
        rebuilders = []

        def flat(*given: Tensor) -> list[Tensor]:
            results = self.function(*tf.nest.pack_sequence_as(arguments, given))
            leaves: list[Tensor] = []
            rebuilders.append(_rebuilder(results, leaves))
            return leaves

        with forgetting_gradients():
            function = tf.function(flat, autograph=False).get_concrete_function(*tensors)
        # `call_flat` is the one call that matches no signature. TensorFlow does not document it: a test holds it.
        return _Trace(function, function.inference_fn.call_flat, function.captured_inputs, rebuilders[-1])


def _rebuilder(results: Any, leaves: list[Tensor]) -> Callable[[list[Tensor]], Any]:
    """Add the tensors of `results` to `leaves`. Returns what makes the same structure from such a list."""
    if isinstance(results, dict):
        named = [(name, _rebuilder(value, leaves)) for name, value in results.items()]
        return lambda flat: {name: part(flat) for name, part in named}
    if isinstance(results, tuple | list):
        parts, kind = [_rebuilder(value, leaves) for value in results], type(results)
        make = getattr(kind, "_make", kind)
        return lambda flat: make([part(flat) for part in parts])
    if results is None:
        return lambda flat: None
    leaves.append(tf.convert_to_tensor(results))
    return itemgetter(len(leaves) - 1)
