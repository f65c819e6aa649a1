"""Call a function as a TensorFlow graph, at a tenth of what a call of a `tf.function` costs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend.graph_key import likeness
from seqexp.backend.process import forgetting_gradients
from seqexp.backend.runtime import Tensor, load_tensorflow, tf

MOST_SHARED = 48
"""So many traces outlive their run, for a later one that is alike."""
_MOST_NUMBERS = 1 << 20
"""A trace keeps its first variables alive. A model with more numbers than this trains far longer than it traces."""


class _Trace(NamedTuple):
    function: Any
    """The concrete function, which owns the graph."""
    call: Callable[..., Any]
    captured: list[Tensor]
    rebuild: Callable[[list[Tensor]], Any]


_SHARED: dict[Hashable, tuple[_Trace, list[int | None]]] = {}
"""The latest used last. With each trace, which of the likeness's variables each captured tensor is, if any."""


class Graph:
    """Traces `function` once for each set of shapes. No gradient can be taken through a call.

    Its arguments are arrays or tensors, in tuples, lists and dictionaries that are the same at every call. So are its
    results, and they come as tensors. A function that has the `likeness` of an earlier one takes over its trace.
    A `serial` graph runs one operation after another, which suits one that takes less time than waking threads does.
    """

    def __init__(self, function: Callable[..., Any], serial: bool = False) -> None:
        self.function, self.serial = function, serial
        self.traces: dict[tuple[Any, ...], _Trace] = {}

    def __call__(self, *arguments: Any) -> Any:
        tf = load_tensorflow()
        leaves = tf.nest.flatten(arguments)
        tensors = [leaf if isinstance(leaf, tf.Tensor) else _tensor(leaf) for leaf in leaves]
        key = tuple([tuple(leaf.shape) for leaf in leaves])
        if (trace := self.traces.get(key)) is None:
            trace = self.traces[key] = self._shared_trace(arguments, tensors)
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR") if self.serial else nullcontext():
            return trace.rebuild(trace.call(*tensors, *trace.captured) or [])

    def _shared_trace(self, arguments: Any, tensors: list[Tensor]) -> _Trace:
        like = likeness(self.function)
        if not like or sum(variable.shape.num_elements() for variable in like.variables) > _MOST_NUMBERS:
            return self._trace(arguments, tensors)
        key = like.key, repr(tf.nest.pack_sequence_as(arguments, [(one.dtype, one.shape) for one in tensors]))
        handles = [variable.handle for variable in like.variables]
        if known := _SHARED.pop(key, None):
            trace, places = known
        else:
            trace, numbers = self._trace(arguments, tensors), {id(one): at for at, one in enumerate(handles)}
            if any(one.dtype == tf.resource and id(one) not in numbers for one in trace.captured):
                return trace
            places = [numbers.get(id(one)) for one in trace.captured]
        _SHARED[key] = trace, places
        for old in list(_SHARED)[:-MOST_SHARED]:
            _SHARED.pop(old, None)
        captured = [one if at is None else handles[at] for one, at in zip(trace.captured, places, strict=True)]
        return trace._replace(captured=captured)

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


def _tensor(array: Any) -> Tensor:
    """Making a tensor is an operation of its own, and most windows have the masks of the one before."""
    return _mask(array.shape, array.tobytes()) if array.dtype == bool else tf.constant(array)


@lru_cache(16)
def _mask(shape: tuple[int, ...], data: bytes) -> Tensor:
    with tf.init_scope():
        return tf.constant(np.frombuffer(data, bool).reshape(shape))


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
