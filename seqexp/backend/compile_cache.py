"""Compile a cell or an optimizer once in a process. XLA is slow to compile, and never frees the code."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import cloudpickle

Built = TypeVar("Built")
_CACHE: dict[tuple[Any, ...], tuple[Any, Any]] = {}
"""Each result with its part, whose id is then never used again."""


def cached(build: Callable[..., Built], part: Any, *settings: Hashable) -> Built:
    """`build(part, *settings)`, or its earlier result for a part of the same class and contents."""
    key = (build, type(part), _contents(part), settings)
    if key not in _CACHE:
        _CACHE[key] = build(part, *settings), part
    return _CACHE[key][0]


def _contents(part: Any) -> Hashable:
    """A pickle has every value in full. Of a notebook's class, it also has the globals that the class reads."""
    try:
        return hashlib.sha256(cloudpickle.dumps(part)).digest()
    except Exception:  # any error, from the user's own objects: such a part equals only itself
        return id(part)
