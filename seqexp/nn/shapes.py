"""Say which of the user's parts has a wrong shape, where, and what the two shapes are."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from seqexp.backend.runtime import Tensor, tf
from seqexp.errors import UserError


def check_shape(part: Any, method: str, what: str, tensor: Tensor, expected: tuple[int | None, ...]) -> None:
    """Refuse a `tensor` that this method of the `part` returned, unless it has the `expected` shape."""
    if not tf.TensorShape(tensor.shape).is_compatible_with(expected):
        code = inspect.unwrap(getattr(part, method)).__code__
        raise UserError(
            f"{type(part).__name__}.{method} ({code.co_filename}, line {code.co_firstlineno}) gives {what} of shape "
            f"{_text(tensor.shape)}, where {_text(expected)} is needed."
        )


@contextmanager
def naming_shape_errors() -> Iterator[None]:
    """Turn TensorFlow's error about shapes into one that names the last line of the user's part that led to it."""
    try:
        yield
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        # TensorFlow's text holds the shapes, around a description of its graph's node.
        problem = re.sub(r" for '\{\{node .*\)'|\{\{function_node [^}]*\}\} | \[Op:.*", "", str(error), flags=re.DOTALL)
        lines = [line for line in traceback.walk_tb(error.__traceback__) if is_users(line[0].f_locals.get("self"))]
        if isinstance(error, UserError) or not lines or not re.search(r"(?i)shape|dimension|incompatible", problem):
            raise
        frame, number = lines[-1]
        part, code = type(frame.f_locals["self"]).__name__, frame.f_code
        raise UserError(f"{part}.{code.co_name} ({code.co_filename}, line {number}): {problem.strip()}") from error


def is_users(part: Any) -> bool:
    """Whether it is of a class from outside seqexp that derives from one of `seqexp.nn`."""
    own, *bases = (kind.__module__ for kind in type(part).__mro__)
    return not own.startswith("seqexp.") and any(base.startswith("seqexp.nn.") for base in bases)


def _text(shape: Any) -> str:
    return f"[{','.join('any' if size is None else str(size) for size in shape)}]"
