"""Open a user's file, and decode it however it was saved."""

from __future__ import annotations

import codecs
import gzip
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from seqexp.data.limits import check_fits
from seqexp.errors import UserError

# UTF-32 comes first, for its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_BINARY = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an old Office document",
    b"\x93NUMPY": "a NumPy array",
    b"%PDF-": "a PDF",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_SNIFFED = 1 << 16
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
        raise UserError(f"{key}: there is no file {path}. Check the path; it starts from {os.getcwd()}.") from None
    except OSError as error:
        raise UserError(f"{key}: cannot read {path}: {error.strerror}. Name a readable file.") from None
    return file


def check_size(size: float, what: str, cure: str = "Use a part of it, or a machine with more memory.") -> None:
    """Refuse `size` bytes of data, if reading them would not fit in memory."""
    check_fits(int(_COPIES * size), what, cure)


def read_text(file: Path, encoding: str | None = None, notes: list[str] | None = None) -> str:
    """The file's text, with no byte-order mark and with \\n for every line end. A guess is added to `notes`."""
    return read_utf8(file, encoding, notes).decode()


def read_utf8(file: Path, encoding: str | None = None, notes: list[str] | None = None) -> bytes:
    """As `read_text`, but as UTF-8 bytes: a large file that is so already is never copied."""
    raw = _expanded(file)
    for magic, kind in _BINARY.items():
        if raw.startswith(magic):
            raise _binary(file, f"a binary file ({kind})")
    codec = encoding or _evident_encoding(raw)
    if codec or not raw.isascii():
        raw = _recode(file, raw, codec, [] if notes is None else notes)
    _refuse_binary(file, raw)
    raw = raw.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    for line_end in (b"\r\n", b"\r\n", b"\r"):  # twice, for Python's csv module writes \r\r\n on Windows
        if b"\r" in raw:
            raw = raw.replace(line_end, b"\n")
    if (at := raw.find(b"\0")) >= 0:
        line = raw.count(b"\n", 0, at) + 1
        raise UserError(f"{file}, line {line}: a NUL byte, as in a binary file or one that is damaged. Remove it.")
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


def _recode(file: Path, raw: bytes, codec: str | None, notes: list[str]) -> bytes:
    try:
        return raw.decode(codec or "utf-8").encode()
    except LookupError:
        raise UserError(f"data.encoding={codec} is not a known encoding. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        start = getattr(error, "start", 0)
    if not codec:
        _refuse_binary(file, raw)
        if _is_western(raw[max(start - _SNIFFED, 0) : start + _SNIFFED]):
            with suppress(UnicodeError):
                recoded = raw.decode("cp1252").encode()
                notes.append(f"{file.name} is not UTF-8, and was read as Windows-1252. data.encoding sets another.")
                return recoded
    line = raw[:start].decode(codec or "utf-8", "replace").count("\n") + 1
    raise UserError(
        f"{file}, line {line}: this is not valid {codec or 'utf-8'} text. Correct it, "
        "or name the file's encoding with data.encoding, such as cp1252, cp1251, gbk or shift_jis."
    )


def _is_western(raw: bytes) -> bool:
    """Western accents stand alone. Other scripts, and the accents of a damaged UTF-8 file, are runs of high bytes."""
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", raw)]
    beyond_ascii = re.findall(r"[^\x00-\x7f]", raw.decode("utf-8", "replace"))
    mostly_faults = 2 * beyond_ascii.count("\ufffd") > len(beyond_ascii)
    return mostly_faults and 4 * sum(run for run in runs if run > 2) < sum(runs)


def _evident_encoding(raw: bytes) -> str | None:
    for mark, codec in _MARKS:
        if raw.startswith(mark):
            return codec
    head = raw[:_SNIFFED]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 20 and min(even, odd) <= max(even, odd) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _refuse_binary(file: Path, raw: bytes) -> None:
    head = raw[:_SNIFFED]
    if len(_CONTROL.findall(head)) > max(len(head) / 50, 1):
        raise _binary(file, "a binary file")


def _binary(file: Path, kind: str) -> UserError:
    return UserError(
        f"{file} is {kind}, not text. Unpack it, export it as text or CSV, or choose its source with data=."
    )
