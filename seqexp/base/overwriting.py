"""No command writes over a file that it, or its run, reads."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from seqexp.errors import UserError

Place = str | os.PathLike[str]
"""A file, a folder, a glob, or a part of a file, as in `data.npz:x` and `simulation.py:sequences`."""

_PLACE_KEYS = frozenset(
    {"input", "init_from", "data.train", "data.valid", "data.test"}
    | {"data.labels", "data.valid_labels", "data.test_labels"}
)


def places_in(settings: Mapping[str, Any]) -> list[Place]:
    """What a config reads, given its dotted keys. Any other key of the data counts if it names a file."""
    texts = {key: value for key, value in settings.items() if isinstance(value, str)}
    return [
        text
        for key, text in texts.items()
        if key in _PLACE_KEYS or (key.startswith("data.") and os.path.isfile(os.path.expanduser(text)))
    ]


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
