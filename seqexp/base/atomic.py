"""Write a file so that it appears whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from seqexp.errors import RunError


@contextmanager
def writing(path: Path, failure: type[Exception] = RunError) -> Iterator[BinaryIO]:
    """Open a hidden file that replaces `path` once it is complete. A fault of the disk is raised as `failure`."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        reason = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or error
        raise failure(f"Cannot write {path}: {reason}. Make room, or make the folder writable.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, whole or not at all."""
    with writing(path) as file:
        file.write(text.encode())
