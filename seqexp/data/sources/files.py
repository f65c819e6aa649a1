"""Open a user's file, and decode it however it was saved."""

from __future__ import annotations

import codecs
import gzip
import os
import zlib
from pathlib import Path

from charset_normalizer import from_bytes

from seqexp.data.limits import check_fits
from seqexp.errors import UserError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
"""Those that need no `data.encoding`. Of several that fit a file, the earliest is taken."""
_BINARY = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an old Office document",
    b"\x93NUMPY": "a NumPy array",
    b"%PDF-": "a PDF",
}
_COPIES = 4
"""Reading needs about this many times the size of what is read."""


def existing_file(path: str | os.PathLike[str] | None, key: str = "data.train") -> Path:
    """The file at `path`, which the config key `key` named. It is there, can be read, and is not empty."""
    if not path:
        raise UserError(f"{key} is not set. Name your file with {key}=PATH.")
    file = Path(os.path.expanduser(path))
    try:
        with file.open("rb") as opened:
            if not opened.read(1):
                raise UserError(f"{key}: {path} is empty. Name a file that holds data.")
    except FileNotFoundError:
        raise UserError(f"{key}: there is no file {path}. {where_it_lies(file, key)}") from None
    except OSError as error:
        raise UserError(f"{key}: cannot read {path}: {error.strerror}. Name a readable file.") from None
    return file


def where_it_lies(path: str | os.PathLike[str], key: str = "") -> str:
    """Advice on a path that leads nowhere. A stored run's are absolute, and its user may never have typed them."""
    if not os.path.isabs(os.path.expanduser(path)):
        return f"Check the path; it starts from {os.getcwd()}."
    copy = f" If it is a stored run's, give train or evaluate your copy as {key}=PATH, and analyze as input=PATH."
    return "Check the path." + copy * key.startswith("data.")


def check_size(size: float, what: str, cure: str = "Use a part of it, or a machine with more memory.") -> None:
    """Refuse `size` bytes of data, if reading them would not fit in memory."""
    check_fits(int(_COPIES * size), what, cure)


def read_text(file: Path, encoding: str | None, notes: list[str]) -> str:
    """The file's text, with no byte-order mark and with \\n for every line end.

    Without an `encoding` it is detected, and `notes` is told of any but UTF-8.
    """
    return read_utf8(file, encoding, notes).decode()


def read_utf8(file: Path, encoding: str | None, notes: list[str]) -> bytes:
    """The file's text as UTF-8 bytes, for a parser that takes those. Otherwise as `read_text`."""
    raw = _expanded(file)
    for magic, kind in _BINARY.items():
        if raw.startswith(magic):
            raise UserError(
                f"{file} is a binary file ({kind}), not text. "
                "Unpack it, export it as text or CSV, or choose its source with data=."
            )
    raw = _recode(file, raw, encoding, notes).removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    for line_end in (b"\r\n", b"\r\n", b"\r"):  # twice, for Python's csv module writes \r\r\n on Windows
        if b"\r" in raw:
            raw = raw.replace(line_end, b"\n")
    if (at := raw.find(b"\0")) >= 0:
        line = raw.count(b"\n", 0, at) + 1
        raise UserError(f"{file}, line {line}: a NUL byte, as in a binary file. Remove it, or set data.encoding.")
    return raw


def _expanded(file: Path) -> bytes:
    check_size(file.stat().st_size, f"Reading {file}")
    raw = file.read_bytes()
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    try:
        with gzip.open(file) as stream:
            # The size that gzip records wraps at 4 GB, so count before anything is kept.
            while stream.read(1 << 22):
                check_size(stream.tell(), f"Reading only the start of {file}, once expanded,")
            stream.seek(0)
            return stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{file} is a damaged gzip file ({error}). Copy or compress it again.") from None


def _recode(file: Path, raw: bytes, encoding: str | None, notes: list[str]) -> bytes:
    # The library is not asked about UTF-8: it takes a file that is full of symbols, such as "?,?,?", for UTF-16.
    if not encoding and b"\0" not in raw and (raw.isascii() or raw.decode(errors="ignore").encode() == raw):
        return raw
    matches = () if encoding else from_bytes(raw, cp_isolation=_ENCODINGS)
    codec = encoding or min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
    if not encoding and codec != "utf_8":
        notes.append(f"{file.name} is not UTF-8, and was read as {codec}. data.encoding sets another.")
    try:
        return raw.decode(codec).encode()
    except LookupError:
        raise UserError(f"data.encoding={codec} is not a known encoding. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        line = raw[: getattr(error, "start", 0)].decode(codec, "replace").count("\n") + 1
        raise UserError(
            f"{file}, line {line}: this is not valid {encoding or 'UTF-8'} text. Unless it is a binary file, correct "
            "it, or name its encoding with data.encoding, such as cp1252, cp1251, gbk or shift_jis."
        ) from None
