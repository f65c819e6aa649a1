"""Find the user's modules, and those of theirs that these import, without running any."""

from __future__ import annotations

import ast
import hashlib
import os
import sys
import sysconfig
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

_SCRIPT = "seqexp_script_"
_NEVER_RUN = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
_added: list[str] = []


class Translator(ABC):
    """Lets a stored module that was written for an earlier seqexp run on this one."""

    @abstractmethod
    def module(self, name: str) -> ModuleType:
        """What it gets when it imports this module of ours."""

    @abstractmethod
    def rewrite(self, tree: ast.Module) -> None:
        """Change its syntax tree, before that is compiled."""


@dataclass(frozen=True)
class File:
    """One version of a module."""

    path: str
    source: bytes
    private: str | None = field(default=None, compare=False)
    """Why it stays on the user's machine, if it does."""
    missing: str | None = None
    """For a stored run's private module that this machine lacks: what to tell the user. Its `source` is empty."""
    format: int | None = field(default=None, compare=False)
    """For a stored module: the format of the run that first stored it."""
    translator: Translator | None = None

    @property
    def is_package(self) -> bool:
        """Whether it is a package's `__init__.py`."""
        return Path(self.path).name == "__init__.py"


Files = dict[str, File]
"""By the module's name."""


def find_modules_in(folders: Iterable[str], first: bool = False) -> None:
    """Let the user's modules be imported from these folders: after installed ones, and `first` of those added here."""
    new = [folder for folder in dict.fromkeys(folders) if folder in _added or folder not in sys.path]
    order = list(dict.fromkeys([*new, *_added] if first else [*_added, *new]))
    sys.path[:] = [folder for folder in sys.path if folder not in order] + order
    _added[:] = order


def module_name(place: str) -> str:
    """Of `package.module` or of `file.py`. A file gets a name that hides no installed module."""
    return _SCRIPT + hashlib.sha256(os.fsencode(_absolute(place))).hexdigest()[:12] if place.endswith(".py") else place


def is_script(name: str) -> bool:
    """Whether `module_name` gave this name to a file."""
    return name.startswith(_SCRIPT)


def lineage(name: str) -> list[str]:
    """For a.b.c: a, a.b and a.b.c, which are all imported."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def find(place: str) -> File | None:
    """What importing `place` would run today, if that is the user's: Python source that is not installed."""
    if place.endswith(".py"):
        path = _absolute(place)
        find_modules_in([os.path.dirname(os.path.realpath(path))] if os.path.isfile(path) else [])  # as a script does
    else:
        spec = _spec(place)
        if not (spec and spec.origin and spec.origin.endswith(".py")) or _is_installed(spec.origin):
            return None
        path = os.path.abspath(spec.origin)
    with suppress(OSError):
        return File(path, Path(path).read_bytes())
    return None


def closure(places: Iterable[str], look_up: Callable[[str], File | None] = find) -> Files:
    """These modules, and all of the user's that they import, inside functions too."""
    files: Files = {}
    waiting, seen = list(places), set()
    while waiting:
        named = waiting.pop()
        for place in [named] if named.endswith(".py") else lineage(named):
            file = None if place in seen else look_up(place)
            if file:
                files[module_name(place)] = file
                waiting += _imports(module_name(place), file)
            seen.add(place)
    return dict(sorted(files.items()))


def parsed(file: File) -> ast.Module:
    """The file's syntax tree. It is empty if the syntax is wrong, which importing it will say."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(file.source)
    return ast.Module([], [])


@cache
def _imports(name: str, file: File) -> list[str]:
    package = name if file.is_package else name.rpartition(".")[0]
    names: list[str] = []
    for node in _reachable(parsed(file)):
        match node:
            case ast.Import(aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                origin = "." * level + (f"{module}." if module else "")
                names += [origin + alias.name for alias in aliases]
            case ast.Call(function, [ast.Constant(str(module)), *_]):
                names += [module] if ast.unparse(function).endswith(("import_module", "__import__")) else []
            case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)) if file.is_package:
                names += [f".{item.value!s}" for item in items if isinstance(item, ast.Constant)]  # for `import *`
    absolute = []
    for imported in names:
        with suppress(ImportError):
            absolute.append(resolve_name(imported, package))
    return absolute


def _reachable(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    skipped = node.body if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_RUN else []
    for child in ast.iter_child_nodes(node):
        if child not in skipped:
            yield from _reachable(child)


def _spec(name: str) -> ModuleSpec | None:
    """Not `importlib.util.find_spec`, which imports the packages above, and answers from what was imported before."""
    top, *inner = name.split(".")
    if top in ("seqexp", "__main__") or not all(part.isidentifier() for part in (top, *inner)):
        return None
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    for part in inner:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    return spec


def _is_installed(path: str) -> bool:
    file = Path(path).resolve()
    in_python = file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return in_python or bool({"site-packages", "dist-packages"} & {*file.parts, *Path(path).parts})


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
