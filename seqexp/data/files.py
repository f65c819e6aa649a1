"""Open a user's file, and decode it however it was saved."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

from seqexp.errors import UserError

# UTF-32 comes first, for its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f]")
_SNIFFED = 1 << 16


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


def read_text(file: Path, encoding: str | None = None, notes: list[str] | None = None) -> str:
    """The file's text, with no byte-order mark and with \\n for every line end. A guess is added to `notes`."""
    raw = file.read_bytes()
    codec = encoding or _evident_encoding(raw)
    try:
        text = raw.decode(codec or "utf-8")
    except LookupError:
        raise UserError(f"data.encoding={encoding} is not a known encoding. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        _refuse_binary(file, "" if codec else raw[:_SNIFFED].decode("latin-1"))
        start = getattr(error, "start", 0)
        # Valid accents before the fault show a damaged UTF-8 file, which another encoding would only garble.
        if codec or not raw[:start].isascii():
            line = raw.count(b"\n", 0, start) + 1
            raise UserError(
                f"{file}, line {line}: this is not valid {codec or 'utf-8'} text. "
                "Correct it, or name the file's encoding with data.encoding."
            ) from None
        text = raw.decode("cp1252", errors="replace")
        if notes is not None:
            notes.append(f"{file.name} is not UTF-8, and was read as Windows-1252. data.encoding sets another.")
    _refuse_binary(file, text[:_SNIFFED])
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _evident_encoding(raw: bytes) -> str | None:
    for mark, codec in _MARKS:
        if raw.startswith(mark):
            return codec
    head = raw[:_SNIFFED]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 20 and min(even, odd) <= max(even, odd) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _refuse_binary(file: Path, head: str) -> None:
    if "\0" in head or len(_CONTROL.findall(head)) > max(len(head) / 50, 1):
        raise UserError(f"{file} is a binary file, not text. Unpack or export it, or choose its source with data=.")
