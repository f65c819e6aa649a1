"""Where a large corpus's token ids are kept between runs. They are the user's text, so only the user may read them."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from seqexp.base import atomic
from seqexp.base.version import __version__
from seqexp.data.sources.corpus.files import reading
from seqexp.errors import UserError

SMALL = 1 << 22
"""A text of fewer bytes is tokenized in memory at each start, and leaves nothing on the disk."""
_DAYS_KEPT = 30


def folder() -> Path:
    """It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "seqexp", "corpora")


def digest(value: Any) -> str:
    """Of JSON values."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def contents(files: list[Path]) -> str:
    """A digest of the files' bytes, and of their suffixes, which say how those are read."""
    found = []
    for file in files:
        with reading(str(file)), file.open("rb") as opened:
            found.append([file.suffixes[-2:], hashlib.file_digest(opened, "sha256").hexdigest()])
    return digest(found)


def path_of(key: Any) -> Path:
    """The file for all that decides a corpus's ids."""
    return folder() / f"{digest([__version__, key])[:32]}.ids"


def mapped(path: Path) -> mmap.mmap | None:
    """The file, if it is there. That counts as a use of it."""
    with suppress(OSError):
        os.utime(path)
    with suppress(OSError, ValueError), path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


@contextmanager
def using_disk() -> Iterator[Path]:
    """Gives the folder, and names it in any fault of the disk."""
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        yield folder()
    except OSError as error:
        raise disk_fault(error) from None


def disk_fault(error: OSError) -> UserError:
    """The error for a folder that is full, or is not the user's to write in."""
    return UserError(
        f"Cannot keep the corpus's tokens in {folder()}: {error.strerror or error}. "
        "Make room there, or name another folder in the variable XDG_CACHE_HOME."
    )


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all. Those that have long been unused make way for it."""
    with using_disk() as place:
        for old in [*place.glob("*.ids"), *place.glob(".*.partial")]:
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > _DAYS_KEPT * 86_400:
                    old.unlink()
        with atomic.writing(path, UserError) as file:
            os.chmod(file.name, 0o600)
            yield file


def link(path: Path, other: Path) -> None:
    """Give a file a second name, where the file system can."""
    with suppress(OSError):
        other.hardlink_to(path)
