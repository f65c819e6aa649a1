"""Find the function that `module:function` or `file.py:function` names."""

from __future__ import annotations

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from seqexp.data.files import existing_file
from seqexp.errors import SourceFailed, UserError

SHIPPED = frozenset({"seqexp.examples.springs:sequences"})
"""The functions that a stored config may name without `trust`. A prefix would admit all that our modules import."""


def anchored(name: str) -> str:
    """Make the file of `file.py:function` absolute. `module:function` stays as it is."""
    place, _, function = name.rpartition(":")
    return f"{os.path.abspath(os.path.expanduser(place))}:{function}" if place.endswith(".py") else name


def load_function(name: str | None, key: str, files: dict[Path, ModuleType]) -> Callable[..., Any]:
    """Import the function that `key` names. `files` holds those already run, so that the splits share a module."""
    place, _, attribute = (name or "").rpartition(":")
    if not attribute.isidentifier() or not (place.endswith(".py") or all(map(str.isidentifier, place.split(".")))):
        problem = f"{key}={name} does not name a function" if name else f"{key} is not set"
        raise UserError(f"{problem}. Write {key}=module:function or {key}=file.py:function.")
    file = existing_file(place, key).resolve() if place.endswith(".py") else None
    try:
        if file is not None and file not in files:
            files[file] = _run(file)
        module = importlib.import_module(place) if file is None else files[file]
    except (Exception, SystemExit) as error:
        if file is None and isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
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


def _run(file: Path) -> ModuleType:
    """Under a name of its own, which hides no installed module. It finds its neighbours, as a script does."""
    spec = spec_from_file_location(f"generator_{hashlib.sha256(bytes(file)).hexdigest()[:12]}", file)
    assert spec and spec.loader
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
