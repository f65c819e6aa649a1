"""Import the user's modules the ordinary way, but as their files are now: a notebook outlives many edits."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from types import CodeType, FunctionType, ModuleType
from typing import Any

import psutil

from seqexp.base.messages import log
from seqexp.base.user_code.finding import File, Files, lineage, module_name, parsed

_imported: Files = {}
"""The version of each module that this process has imported, or will."""


def import_current(place: str, files: Files) -> ModuleType:
    """Import a module, or run a `file.py` afresh. `files` are the user's that it needs, as they are on disk."""
    if any(name in sys.modules and _is_outdated(name, file) for name, file in files.items()):
        # All of them, for any may hold on to the outdated one.
        for name in {above for known in _imported | files for above in lineage(known)}:
            sys.modules.pop(name, None)
        _imported.clear()
    for name, file in files.items():
        if _imported.get(name) != file:
            _drop_older_bytecode(file.path)
    _imported.update(files)
    if not place.endswith(".py"):
        return import_module(place)
    spec = spec_from_file_location(module_name(place), os.path.realpath(os.path.expanduser(place)))
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_outdated(name: str, file: File) -> bool:
    if name in _imported:
        return _imported[name] != file
    # The user has imported it themselves, at an unknown time.
    module = sys.modules[name]
    with suppress(OSError, SyntaxError):
        if not os.path.samefile(getattr(module, "__file__", None) or "", file.path):
            return True
        if os.path.getmtime(file.path) < psutil.Process().create_time():
            return False
        written = set(_nested(compile(file.source, file.path, "exec", dont_inherit=True)))
        if any(code not in written for code in _functions(module, name) if code.co_filename == module.__file__):
            return True
        for constant in _other_constants(module, parsed(file).body):  # they may have set it on purpose
            log.warning(
                f"{name}.{constant} differs from its value in {file.path}. This process uses the one in memory, and a "
                "run stores the file. If you edited the file, reload the module."
            )
            break
    return False


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _functions(module: ModuleType, name: str) -> Iterator[CodeType]:
    classes = [value for value in vars(module).values() if isinstance(value, type) and value.__module__ == name]
    for owner in (module, *classes):
        yield from (value.__code__ for value in vars(owner).values() if type(value) is FunctionType)


def _other_constants(owner: Any, body: list[ast.stmt]) -> Iterator[str]:
    for node in body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(value)
            ):
                if value is not None and repr(getattr(owner, name, value)) != repr(value):
                    yield name
            case ast.ClassDef(name=name, body=inner):
                yield from (f"{name}.{member}" for member in _other_constants(getattr(owner, name, None), inner))


def _drop_older_bytecode(path: str) -> None:
    """Python tells stale bytecode by the source's size and its time in whole seconds, so it misses a quick edit."""
    with suppress(OSError):
        if os.path.getmtime(cache_from_source(path)) <= os.path.getmtime(path):
            os.unlink(cache_from_source(path))
