"""Find the function that `module:function` or `file.py:function` names."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from seqexp.base.user_code import code_in_use
from seqexp.base.user_code.finding import module_name
from seqexp.data.sources.files import existing_file
from seqexp.errors import SourceFailed, UserError

SHIPPED = frozenset({"seqexp.examples.springs:sequences"})
"""The functions that a stored config may name without `trust`. A prefix would admit all that our modules import."""


def anchored(name: str) -> str:
    """Make the file of `file.py:function` absolute. `module:function` stays as it is."""
    place, _, function = name.rpartition(":")
    return f"{os.path.abspath(os.path.expanduser(place))}:{function}" if place.endswith(".py") else name


def load_function(name: str | None, key: str, files: dict[str, ModuleType]) -> Callable[..., Any]:
    """Import the function that `key` names. `files` holds those already run, so that the splits share a module."""
    place, _, attribute = (name or "").rpartition(":")
    if not attribute.isidentifier() or not (place.endswith(".py") or all(map(str.isidentifier, place.split(".")))):
        problem = f"{key}={name} does not name a function" if name else f"{key} is not set"
        raise UserError(f"{problem}. Write {key}=module:function or {key}=file.py:function.")
    code, is_file = code_in_use(), place.endswith(".py")
    if is_file and not code.holds(place):
        existing_file(place, key)
    code.require([place])
    try:
        module = files[module_name(place)] = files.get(module_name(place)) or code.module(place)
    except (Exception, SystemExit) as error:
        if not is_file and isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise UserError(
                f"{key}: there is no module {place}. Run from its folder, or give its path: {key}=PATH.py:{attribute}."
            ) from None
        raise SourceFailed(f"{key}: importing {place} raised {type(error).__name__}: {error}") from error
    function = getattr(module, attribute, None)
    if not callable(function):
        own = [n for n, v in vars(module).items() if callable(v) and getattr(v, "__module__", "") == module.__name__]
        cure = f"Choose from {', '.join(own)}." if own else "Define it there."
        raise UserError(f"{key}: {place} has no function {attribute}. {cure}")
    return function
