"""A cache key for a function's graph, found without tracing it, so that the runs of a sweep can share one trace."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend import device
from seqexp.backend.process import thread_count
from seqexp.backend.runtime import tf


class GraphKey(NamedTuple):
    """Functions with one `key` differ only in the values of their `variables`, which come in the same order."""

    key: tuple[Hashable, ...]
    variables: list[Any]


class _Opaque(Exception):
    """Something whose effect on a graph cannot be told from outside."""


def graph_key(function: Callable[..., Any]) -> GraphKey | None:
    """Describe all that `function` can reach through its object or closure, and the process's settings.

    None if that holds anything but plain data and seqexp's own code: a user's may read whatever it likes. A class names
    in `untraced` the attributes that no graph reads.
    """
    walk = _Walk()
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    try:
        key = (device.current(), thread_count(), tf32, *walk.describe(function))
    except _Opaque:
        return None
    return GraphKey(key, walk.variables)


class _Walk:
    def __init__(self) -> None:
        self.variables: list[Any] = []
        self.seen: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if kind in (type(None), bool, int, float, str) or isinstance(value, np.generic):
            yield kind, repr(value)
        elif kind is np.ndarray and not value.dtype.hasobject:
            yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        elif kind in (tuple, list, dict) or (isinstance(value, tuple) and _is_ours(kind)):
            yield kind, len(value)
            for item in value.items() if kind is dict else value:
                yield from self.describe(item)
        elif kind is MethodType:
            yield from self.describe((value.__func__, value.__self__))
        elif id(value) in self.seen:
            yield self.seen[id(value)][0]
        else:
            self.seen[id(value)] = len(self.seen), value
            yield from self._describe_object(value)

    def _describe_object(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if isinstance(value, tf.Variable):
            self.variables.append(value)
            yield value.dtype, tuple(value.shape), value.device
        elif kind is FunctionType and _is_ours(value):
            yield value.__module__, value.__code__
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from self.describe((closure, value.__defaults__, value.__kwdefaults__))
        elif _is_ours(kind) and hasattr(value, "__dict__"):
            members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
            yield kind, *filter(callable, members.values())  # a method may have been replaced
            derived = [name for name, member in members.items() if isinstance(member, cached_property)]
            left_out = {*derived, *members.get("untraced", ())}
            yield from self.describe({name: item for name, item in vars(value).items() if name not in left_out})
        else:
            raise _Opaque


def _is_ours(code: Any) -> bool:
    return str(code.__module__).startswith("seqexp.")
