"""Call a function as a TensorFlow graph, with less overhead than a `tf.function` has.

This module alone uses private parts of TensorFlow, and pyproject.toml limits its version for their sake.
They save about 0.3 ms a call, and 20 MB for each Penn Treebank model that a sweep's process has trained.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend.runtime import Tensor, load_tensorflow, tf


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
    A `serial` graph runs one operation after another, which suits one that takes less time than waking threads does.
    An `eager` one is never traced, so that a debugger can stop in it.
    """

    def __init__(self, function: Callable[..., Any], serial: bool = False, eager: bool = False) -> None:
        self.function, self.serial, self.eager = function, serial, eager
        self.traces: dict[tuple[Any, ...], _Trace] = {}

    def __call__(self, *arguments: Any) -> Any:
        tf = load_tensorflow()
        leaves = tf.nest.flatten(arguments)
        tensors = [leaf if isinstance(leaf, tf.Tensor) else _tensor(leaf) for leaf in leaves]
        if self.eager:
            return self.function(*tf.nest.pack_sequence_as(arguments, tensors))
        key = tuple([tuple(leaf.shape) for leaf in leaves])
        if key not in self.traces:
            self.traces[key] = self._trace(arguments, tensors)
        trace = self.traces[key]
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR") if self.serial else nullcontext():
            return trace.rebuild(trace.call(*tensors, *trace.captured) or [])

    def _trace(self, arguments: Any, tensors: list[Tensor]) -> _Trace:
        rebuilders = []

        def flat(*given: Tensor) -> list[Tensor]:
            results = self.function(*tf.nest.pack_sequence_as(arguments, given))
            leaves: list[Tensor] = []
            rebuilders.append(_rebuilder(results, leaves))
            return leaves

        with _unregistering_gradients():
            function = tf.function(flat, autograph=False).get_concrete_function(*tensors)
        # `call_flat` skips the matching of a signature, which takes about 0.3 ms a call.
        return _Trace(function, function.inference_fn.call_flat, function.captured_inputs, rebuilders[-1])


@contextmanager
def _unregistering_gradients() -> Iterator[None]:
    """TensorFlow registers each `tf.custom_gradient` of a trace for ever, and so keeps its graph and its weights."""
    from tensorflow.python.framework import ops

    registry = ops._gradient_registry._registry
    before = set(registry)
    try:
        yield
    finally:
        for name in set(registry) - before:
            if name.startswith("CustomGradient-"):
                del registry[name]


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
        parts = [_rebuilder(value, leaves) for value in results]
        make = getattr(results, "_make", type(results))
        return lambda flat: make([part(flat) for part in parts])
    if results is None:
        return lambda flat: None
    leaves.append(tf.convert_to_tensor(results))
    return itemgetter(len(leaves) - 1)
