"""No command writes over a file that it, or its run, reads."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from seqexp.base.environment_text import EnvironmentText, texts_in
from seqexp.errors import UserError

Place = str | os.PathLike[str]
"""A file, a folder, a glob, or a part of a file, as in `data.npz:x` and `simulation.py:sequences`."""
_MARKS = ("data.decimal", "data.thousands", "data.separator")


def places_in(settings: Mapping[str, Any]) -> list[Place]:
    """What a config may read, given its dotted keys. Any text of the data's keys may name a place, but for a mark."""
    places: list[Place] = []
    for key, value in settings.items():
        if key in ("input", "init_from") or (key.startswith("data.") and key not in _MARKS):
            for text in texts_in(value):
                places += texts_in(text.value) if isinstance(text, EnvironmentText) else [text]
    return places


def refuse_overwriting(outputs: Iterable[Path], read: Iterable[Place | None]) -> None:
    """Refuse if one of `outputs` is a file of a place that is `read`, under any name or link."""
    existing = [path for path in map(os.path.realpath, outputs) if os.path.isfile(path)]
    if not existing:
        return
    for place in filter(None, read):
        for file in _files(os.path.expanduser(place)):
            if os.path.isfile(file) and any(os.path.samefile(file, path) for path in existing):
                raise UserError(
                    f"{file} would be lost: the output has its place, and this command or its run reads it. "
                    "Name another output, or another output folder (hydra.run.dir)."
                )


def _files(place: str) -> Iterator[str | Path]:
    if os.path.isdir(place):
        for entry in Path(place).iterdir():  # rglob alone would not enter a link to a folder
            yield entry
            yield from entry.rglob("*")
    elif os.path.exists(place):
        yield place
    else:
        yield place.rpartition(":")[0]
        yield from glob.iglob(place, recursive=True)
