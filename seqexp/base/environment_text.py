"""A config value that came from an environment variable. It reads as the variable's name, so it is safe to store."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from seqexp.base.passwords import conceal_from_now
from seqexp.errors import UserError


class EnvironmentText(str):
    """An interpolation such as `Bearer ${oc.env:API_KEY}`. Only the part that takes the key gets its `value`."""

    value: Any = None
    problem: str | None = None
    """Why it has no value."""

    @classmethod
    def of(cls, interpolation: str, value: Any = None, problem: str | None = None) -> EnvironmentText:
        """The `interpolation`, with what it resolves to or why it cannot."""
        text = cls(interpolation)
        text.value, text.problem = value, problem
        return text


def map_text(values: Any, change: Callable[[str], Any]) -> Any:
    """A copy of nested dictionaries and lists, with `change` applied to each text."""
    if isinstance(values, dict):
        return {key: map_text(item, change) for key, item in values.items()}
    if isinstance(values, list):
        return [map_text(item, change) for item in values]
    return change(values) if isinstance(values, str) else values


def texts_in(values: Any) -> list[str]:
    """Each text in nested dictionaries and lists."""
    found: list[str] = []
    map_text(values, found.append)
    return found


def interpolations_in(values: Any) -> list[str]:
    """Those among `values` that stand for text from the environment."""
    return sorted({str(text) for text in texts_in(values) if isinstance(text, EnvironmentText)})


def revealed(values: Any) -> Any:
    """`values` with the environment's text in place of its names. Never store or show the result."""
    return map_text(values, _value_of)


def _value_of(text: str) -> Any:
    if not isinstance(text, EnvironmentText):
        return text
    if text.problem:
        raise UserError(text.problem)
    for secret in texts_in(text.value):
        conceal_from_now(secret, str(text))
    for name in re.findall(r"\$\{oc\.env:(\w+)", text):
        conceal_from_now(os.environ.get(name, ""), f"${{oc.env:{name}}}")
    return text.value
