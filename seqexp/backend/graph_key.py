"""Tell whether two functions give the same graph without tracing them, so that runs in one process can share it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend import device
from seqexp.backend.process import is_deterministic, thread_count
from seqexp.backend.runtime import tf


class Likeness(NamedTuple):
    """Functions with one `key` differ only in the values of their `variables`, which come in the same order."""

    key: tuple[Hashable, ...]
    variables: list[Any]


class _Unknown(Exception):
    """Something whose effect on a graph cannot be told from outside."""


def likeness(function: Callable[..., Any]) -> Likeness | None:
    """Describe all that `function` can reach through its object or closure, and the process's settings.

    None if that holds anything but plain data and seqexp's own code: a user's may read whatever it likes. A class names
    in `untraced` the attributes that no graph reads.
    """
    walk = _Walk()
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    try:
        key = (device.current(), thread_count(), is_deterministic(), tf32, *walk.words(function))
    except _Unknown:
        return None
    return Likeness(key, walk.variables)


class _Walk:
    def __init__(self) -> None:
        self.variables: list[Any] = []
        self.met: dict[int, tuple[int, Any]] = {}

    def words(self, thing: Any) -> Iterator[Any]:
        kind = type(thing)
        if kind in (type(None), bool, int, float, str) or isinstance(thing, np.generic):
            yield kind, repr(thing)
        elif kind is np.ndarray and not thing.dtype.hasobject:
            yield thing.dtype, thing.shape, hashlib.sha256(thing.tobytes()).digest()
        elif kind in (tuple, list, dict) or (isinstance(thing, tuple) and _is_ours(kind)):
            yield kind, len(thing)
            for item in thing.items() if kind is dict else thing:
                yield from self.words(item)
        elif kind is MethodType:
            yield from self.words((thing.__func__, thing.__self__))
        elif id(thing) in self.met:
            yield self.met[id(thing)][0]
        else:
            self.met[id(thing)] = len(self.met), thing
            yield from self._of_object(thing)

    def _of_object(self, thing: Any) -> Iterator[Any]:
        kind = type(thing)
        if isinstance(thing, tf.Variable):
            self.variables.append(thing)
            yield thing.dtype, tuple(thing.shape), thing.device
        elif kind is FunctionType and _is_ours(thing):
            yield thing.__module__, thing.__code__
            closure = [cell.cell_contents for cell in thing.__closure__ or ()]
            yield from self.words((closure, thing.__defaults__, thing.__kwdefaults__))
        elif _is_ours(kind) and hasattr(thing, "__dict__"):
            members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
            yield kind, *filter(callable, members.values())  # a method may have been replaced
            derived = [name for name, member in members.items() if isinstance(member, cached_property)]
            left_out = {*derived, *members.get("untraced", ())}
            yield from self.words({name: value for name, value in vars(thing).items() if name not in left_out})
        else:
            raise _Unknown


def _is_ours(code: Any) -> bool:
    return str(code.__module__).startswith("seqexp.")
