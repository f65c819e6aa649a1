"""The user's code that a run is made of: a copy of their modules, which can be stored, told apart and imported."""

from __future__ import annotations

import hashlib
import importlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, ModuleType

from seqexp.base.passwords import conceal_from_now, secrets_in
from seqexp.base.user_code.apart import import_apart
from seqexp.base.user_code.current import import_current
from seqexp.base.user_code.finding import File, Files, closure, find, is_script, module_name
from seqexp.base.user_code.private import marking_private
from seqexp.errors import UserError

_IMPORTS_BY_ITSELF = re.compile(rb"sys\.path|addsitedir|import_module|__import__")


@dataclass(frozen=True)
class Code:
    """The user's modules as they were at one time. `stored`: they come from a run."""

    files: Files = field(default_factory=dict)
    stored: bool = False

    @classmethod
    def of(cls, places: Iterable[str], before_import: Callable[[], object] = lambda: None) -> Code:
        """Copy each `package.module` or `file.py` that is the user's, with all of theirs that it imports.

        Code that extends `sys.path` or imports by name has to be run for that, and `before_import` is called first.
        """
        places = list(places)
        if not places:
            return cls()
        importlib.invalidate_caches()
        files = closure(places)
        if not any(_IMPORTS_BY_ITSELF.search(file.source) for file in files.values()):
            return cls(marking_private(files))
        before_import()
        for place in places:
            with suppress(Exception, SystemExit):  # it is reported where the module is needed
                import_current(place, files)
        while True:
            found = closure([*places, *_held_by(files)])
            if found.keys() <= files.keys():
                break
            files |= found
        return cls(marking_private(dict(sorted(files.items()))))

    @property
    def digest(self) -> str | None:
        """The same for the same modules, wherever they lie and however their lines end. None if there are none."""
        named = [
            ("" if is_script(name) else name, hashlib.sha256(file.source.replace(b"\r\n", b"\n")).hexdigest())
            for name, file in self.files.items()
        ]
        return hashlib.sha256(json.dumps(sorted(named)).encode()).hexdigest()[:12] if named else None

    def holds(self, place: str) -> bool:
        """Whether it has a copy of `package.module` or `file.py`."""
        return module_name(place) in self.files

    def needed_by(self, places: Iterable[str]) -> Code:
        """The part of it that these modules import."""
        return Code(closure(places, lambda place: self.files.get(module_name(place))), self.stored)

    def require(self, places: Iterable[str]) -> None:
        """Refuse if these modules need a private one that this machine lacks."""
        if missing := [file.missing for file in self.needed_by(places).files.values() if file.missing]:
            raise UserError("\n".join(missing))

    def edited(self) -> list[str]:
        """The paths whose files are still there, and differ from the copy."""
        paths = []
        for file in self.files.values():
            with suppress(OSError):
                if not file.missing and Path(file.path).read_bytes() != file.source:
                    paths.append(file.path)
        return paths

    def module(self, place: str, lasting: bool = False) -> ModuleType:
        """Import this version of `package.module` or `file.py`. One that it does not hold is imported as it is now.

        While the files are unchanged, that is Python's ordinary import. But what is `lasting`, as a stored model's
        parts are, is always kept apart, where no later edit or reload can reach it.
        """
        if not self.holds(place):
            return import_current(place, Code.of([place]).files)
        self.require([place])
        for private in (file for file in self.files.values() if file.private):
            for secret in secrets_in(private.source.decode(errors="replace")):
                conceal_from_now(secret)
        found = {name: find(file.path if is_script(name) else name) for name, file in self.files.items()}
        same = {name: file for name, file in found.items() if file and file.source == self.files[name].source}
        translated = any(file.translator for file in self.files.values())
        if translated or (lasting and self.stored) or len(same) < len(self.files):
            return import_apart(module_name(place), self.files)
        return import_current(place, same)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside, `code_in_use` gives this. A source is built from plain values, and so cannot be handed it."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)


_in_use: ContextVar[Code | None] = ContextVar("code", default=None)


def code_in_use() -> Code:
    """The code of the run whose data is being read, or else none."""
    return _in_use.get() or Code()


def _held_by(files: Files) -> Iterator[str]:
    """The modules that these refer to, once they are imported."""
    for name in files.keys() & sys.modules.keys():
        for value in list(vars(sys.modules[name]).values()):
            if isinstance(value, ModuleType):
                yield value.__name__
            elif isinstance(value, type | FunctionType):
                yield value.__module__ or ""


__all__ = ["Code", "File", "code_in_use"]
