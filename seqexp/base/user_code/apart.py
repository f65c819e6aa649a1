"""Import one version of the user's modules into a package of its own, beside any other version of them."""

from __future__ import annotations

import ast
import builtins
import hashlib
import importlib
import linecache
import os
import sys
from functools import cache, partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from types import ModuleType
from typing import Any

from seqexp.base.messages import log
from seqexp.base.user_code.finding import File, Files, Translator, find, is_script, lineage
from seqexp.errors import UserError


def import_apart(name: str, files: Files) -> ModuleType:
    """The module `name`, run from its source in `files`. Whenever it imports another of them, it gets that version."""
    version = _version(tuple(files.items()))
    if is_script(name):  # run afresh each time, as the file itself is
        sys.modules.pop(f"{version.package}.{name}", None)
    return version.import_module(name)


@cache
def _version(files: tuple[tuple[str, File], ...]) -> _Version:
    version = _Version(dict(files))
    sys.meta_path.insert(0, version)
    return version


class _Version(MetaPathFinder, Loader):
    """Its modules get an `__import__` and an `importlib` that lead back to it."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.package = f"seqexp_code_{hashlib.sha256(repr(files).encode()).hexdigest()[:12]}"
        self.names = {above for name in files for above in lineage(name)}
        self.checked: set[str] = set()
        self.importlib = ModuleType("importlib")
        vars(self.importlib).update(import_module=self.import_module, __getattr__=lambda key: getattr(importlib, key))

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        if name.startswith("."):
            return importlib.import_module(name, package and self._own(package))
        return importlib.import_module(self._own(name))

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != self.package:
            return None
        if name and name not in self.names:
            self._warn_if_not_stored(name)
            return None
        file = self.files.get(name)
        spec = ModuleSpec(fullname, self, origin=file.path if file else None, is_package=not file or file.is_package)
        spec.has_location = bool(file)  # `__file__` is the original's, so that it finds its data and extensions
        if file and file.is_package:
            spec.submodule_search_locations = [os.path.dirname(file.path)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if file := self.files.get(module.__name__.partition(".")[2]):
            if file.missing:
                raise UserError(file.missing)
            shown = f"{file.path} (stored copy {self.package[-6:]})"
            linecache.cache[shown] = (len(file.source), None, decode_source(file.source).splitlines(True), shown)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": partial(self._import, file.translator)}
            tree = ast.parse(file.source, shown)
            if file.translator:
                file.translator.rewrite(tree)
            exec(compile(tree, shown, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        translator: Translator | None,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> Any:
        if translator and not level and name.partition(".")[0] == "seqexp":
            return translator.module(name if fromlist else "seqexp")
        own = name if level else self._own(name)
        module = builtins.__import__(own, globals, locals, fromlist, level)
        if own != name and not fromlist:
            return sys.modules[f"{self.package}.{name.partition('.')[0]}"]
        return self.importlib if module is importlib else module

    def _own(self, name: str) -> str:
        if name in self.names or any(above in self.files for above in lineage(name)):
            return f"{self.package}.{name}"
        self._warn_if_not_stored(name)
        return name

    def _warn_if_not_stored(self, name: str) -> None:
        if name in self.checked or name.startswith(self.package):
            return
        if file := find(name):
            log.warning(f"The run's code imports {name}, which was not stored with it. {file.path} is used as it is.")
        self.checked.add(name)
