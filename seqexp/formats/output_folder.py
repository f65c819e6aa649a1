"""An export's folder. It gains a whole export or none, and loses nothing but an earlier export that is unchanged."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqexp.base import interrupts
from seqexp.errors import RunError, UserError

DESCRIPTION = "model.json"
_CHECKSUMS = "checksums"


@contextmanager
def staged(output: Path, names: Sequence[str], description: dict[str, Any]) -> Iterator[Path]:
    """A hidden folder in which to write and check `names`. If that succeeds, they go to `output`.

    `description` goes with them as it is by then, so the caller may still add to it.
    """
    try:
        _replaced(output, names)
        nearest = next(folder for folder in (output, *output.parents) if os.path.lexists(folder))
        scratch = tempfile.TemporaryDirectory(prefix=".unfinished-export-", dir=nearest)
    except OSError as error:
        raise UserError(f"output={output}: cannot write there: {error.strerror}. Name another folder.") from None
    try:
        with scratch:
            new, old = Path(scratch.name, "new"), Path(scratch.name, "old")
            new.mkdir()
            old.mkdir()
            yield new
            written = [name for name in names if (new / name).exists()]
            sums = {name: _checksum(new / name) for name in written} | {DESCRIPTION: _text_checksum(description)}
            (new / DESCRIPTION).write_text(json.dumps(description | {_CHECKSUMS: sums}, indent=1) + "\n")
            # The description leaves first and comes last, so a folder that has one is whole.
            moves = [(output / name, old / name) for name in _replaced(output, names)]
            moves += [(new / name, output / name) for name in (*written, DESCRIPTION)]
            with interrupts.held():
                output.mkdir(parents=True, exist_ok=True)
                _move_all(moves)
    except OSError as error:
        raise RunError(f"Cannot write to {output}: {error.strerror or error}. Nothing there was changed.") from None


def _replaced(output: Path, names: Sequence[str]) -> list[str]:
    """What is in the way. It is refused, unless an export of the same format wrote it just as it is now."""
    taken = [name for name in (DESCRIPTION, *names) if os.path.lexists(output / name)]
    try:
        description = json.loads((output / DESCRIPTION).read_bytes())
        sums = dict(description.pop(_CHECKSUMS))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        description, sums = None, {}
    for name in taken:
        path = output / name
        ours = name in sums and not path.is_symlink()
        if not ours or sums[name] != (_text_checksum(description) if name == DESCRIPTION else _checksum(path)):
            raise UserError(
                f"{path} is in the way: no export wrote it, or it has been changed since. "
                "Move it, or name another folder with output=."
            )
    if sums.keys() - {DESCRIPTION, *names}:
        raise UserError(f"{output} holds an export in another format. Name another folder with output=.")
    return taken


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise


def _checksum(path: Path) -> str:
    """Of a file, or of all the names and contents in a folder."""
    if not path.is_file():
        return _text_checksum({entry.name: _checksum(entry) for entry in path.iterdir()} if path.is_dir() else None)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _text_checksum(record: Any) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
