"""Open a user's file, and decode it however it was saved."""

from __future__ import annotations

import codecs
import gzip
import os
import re
import zlib
from pathlib import Path

from seqexp.data.limits import SMALL, check_fits, fitting_size
from seqexp.errors import UserError

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
"""Those that need no `data.encoding`. Among all encodings, a detector misreads a third of short legacy files."""
_BINARY = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an old Office document",
    b"\x93NUMPY": "a NumPy array",
    b"%PDF-": "a PDF",
}
_COPIES = 4
"""Reading needs about this many times the size of what is read."""
_BLOCK, _FORETASTE = 1 << 22, 1 << 27
SURROGATE = re.compile("[\ud800-\udfff]")
"""JSON can spell half of an emoji, which no file or table of UTF-8 can hold."""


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
    if not key.startswith("data."):
        return "Check the path."
    return (
        f"Check the path. If it is a stored run's, give train or evaluate your copy as {key}=PATH, "
        "and analyze as input=PATH."
    )


def check_size(size: float, what: str, cure: str = "Use a part of it, or a machine with more memory.") -> None:
    """Refuse `size` bytes of data, if reading them would not fit in memory."""
    check_fits(int(_COPIES * size), what, cure)


def read_text(file: Path, encoding: str | None, notes: list[str]) -> str:
    """The file's text, with no byte-order mark and with \\n for every line end.

    Without an `encoding` it is detected, and `notes` is told which it is.
    """
    return read_utf8(file, encoding, notes).decode()


def read_utf8(file: Path, encoding: str | None, notes: list[str]) -> bytes:
    """The file's text as UTF-8 bytes, for a parser that takes those. Otherwise as `read_text`."""
    raw = _decompressed(file)
    refuse_binary(file, raw)
    encoding = encoding or detect_encoding(file, raw, notes)
    raw = _as_utf8(file, raw, encoding).removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    for line_end in (b"\r\n", b"\r\n", b"\r"):  # twice, for Python's csv module writes \r\r\n on Windows
        if b"\r" in raw:
            raw = raw.replace(line_end, b"\n")
    if b"\0" in raw:
        raise nul_byte(file, raw.count(b"\n", 0, raw.index(b"\0")) + 1)
    return raw


def refuse_binary(file: Path | str, start: bytes) -> None:
    """Refuse a file that begins as a known binary format does."""
    for magic, kind in _BINARY.items():
        if start.startswith(magic):
            raise UserError(f"{file} is {kind}, not text. Export it as text or CSV, or choose its source with data=.")


def detect_encoding(file: Path | str, raw: bytes, notes: list[str]) -> str:
    """The encoding of a file's `raw` bytes. `notes` is told which it is."""
    import chardet

    telling = _BLOCK if raw.isascii() else len(raw)  # with no byte above 127, the start tells all
    # A file with many control characters gets None. Decoding it then names the line that is at fault.
    encoding = chardet.detect(raw, max_bytes=telling, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    read_as = f" was read as {encoding}. data.encoding sets another encoding."
    note = os.path.basename(file) + read_as
    repeated = read_as if encoding == "utf-8" else note  # once for a folder of ordinary files
    if encoding != "ascii" and not any(earlier.endswith(repeated) for earlier in notes):
        notes.append(note)
    return encoding


def nul_byte(file: Path | str, line: int) -> UserError:
    """The error for a text that holds one."""
    return UserError(f"{file}, line {line}: a NUL byte, as in a binary file. Remove it, or set data.encoding.")


def half_a_pair(file: Path | str, line: int) -> UserError:
    """The error for a text that holds a `SURROGATE`."""
    return UserError(f"{file}, line {line}: it holds half of a surrogate pair, such as \\ud83d. Remove it.")


def unknown_encoding(encoding: str) -> UserError:
    """The error for a `data.encoding` that Python lacks."""
    return UserError(f"data.encoding={encoding} is not a known encoding. Try utf-8, utf-16 or cp1252.")


def invalid_text(file: Path | str, raw: bytes, encoding: str, error: UnicodeError, first_line: int = 1) -> UserError:
    """The error for `raw` bytes that could not be decoded."""
    line = first_line + raw[: getattr(error, "start", 0)].decode(encoding, "replace").count("\n")
    return UserError(
        f"{file}, line {line}: this is not valid {encoding} text. Unless it is a binary file, correct it, or "
        "name its encoding with data.encoding, such as cp1252, cp1251, gbk or shift_jis."
    )


def _decompressed(file: Path) -> bytes:
    size = file.stat().st_size
    with file.open("rb") as opened:
        start = opened.read(1 << 16)
        opened.seek(0)
        if not start.startswith(b"\x1f\x8b"):
            _check_text(file, size, _copies(start))
            return file.read_bytes()  # the open file would join its buffer to the rest, in a copy
        try:
            with gzip.open(opened) as stream:
                # The size that gzip records wraps at 4 GB. So count before anything is kept, and once a fair part
                # is seen, take the rest to be like it.
                needed = 0.0
                while block := stream.read(_BLOCK):
                    needed += len(block) * _copies(block[: 1 << 14])
                    seen = stream.tell()
                    if seen >= _FORETASTE or needed > max(SMALL, fitting_size()):
                        _check_text(file, seen * size / opened.tell(), needed / seen)
                stream.seek(0)
                return stream.read()
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"{file} is a damaged gzip file ({error}). Copy or compress it again.") from None


def _copies(sample: bytes) -> float:
    """How many times its size it takes to read such text. Each cell and each row costs the same, however short."""
    rows = max(sample.count(b"\n"), sample.count(b"\r"))
    cells = max(rows + max(map(sample.count, b",;\t|")), len(sample.split()))
    return max(_COPIES, 2 + (12 * cells + 48 * rows) / max(len(sample), 1))


def _check_text(file: Path, size: float, copies: float) -> None:
    if size * copies > SMALL and size > fitting_size(copies):
        raise UserError(
            f"{file} holds about {size / 1e9:,.2f} GB of text, and reading such text takes {copies:.0f} times its "
            f"size. The limit is half of this machine's memory, so {fitting_size(copies) / 1e9:,.2f} GB of it would "
            "pass. Use a part of it, or a machine with more memory."
        )


def _as_utf8(file: Path, raw: bytes, encoding: str) -> bytes:
    if encoding in ("ascii", "utf-8") and raw.isascii():
        return raw
    try:
        return raw.decode(encoding).encode()
    except LookupError:
        raise unknown_encoding(encoding) from None
    except UnicodeError as error:
        raise invalid_text(file, raw, encoding, error) from None
