"""A corpus's files, as streams of text: in a folder, a glob or an archive, compressed or not."""

from __future__ import annotations

import bz2
import codecs
import glob
import gzip
import io
import lzma
import mimetypes
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from seqexp.base.plain_text import listing, natural
from seqexp.data.sources.files import (
    detect_encoding,
    existing_file,
    invalid_text,
    nul_byte,
    refuse_binary,
    unknown_encoding,
    where_it_lies,
)
from seqexp.data.sources.pandas_json import AS_LINES
from seqexp.errors import UserError

BLOCK = 1 << 20
LONGEST_LINE = 1 << 26
"""In characters. A line of JSON or of a table is held whole."""
_COMPRESSED = re.compile(r"\.(gz|zst|zstd|bz2|xz)$")
_NO_DATA = re.compile(r"(readme|licen[sc]e)(\.\w+)?|thumbs\.db|desktop\.ini|_success", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, NotImplementedError)


class Member(NamedTuple):
    """A file, or one in an archive, opened and decompressed."""

    name: str
    stream: io.BufferedReader

    @property
    def suffix(self) -> str:
        """As `.jsonl` of `part.jsonl.gz`."""
        return _suffix(self.name)


def find_files(place: str | None, key: str, notes: list[str]) -> list[Path]:
    """The files that the setting `key` names: one, those of a glob, or all of text in a folder and below it."""
    path = os.path.expanduser(place or "")
    if os.path.isdir(path):
        names = [name for name in glob.glob("**", root_dir=path, recursive=True) if os.path.isfile(Path(path, name))]
        found = [os.path.join(path, name) for name in _texts_among(names, str(place), notes)]
        if not found:
            raise UserError(f"{key}: the folder {place} holds no text. Name one that does.")
    elif glob.has_magic(path) and not os.path.exists(path):
        found = sorted(filter(os.path.isfile, glob.glob(path, recursive=True)), key=natural)
        if not found:
            raise UserError(f"{key}: no file matches {place}. {where_it_lies(path, key)}")
    else:
        return [existing_file(place, key)]
    return list(map(Path, found))


def members(files: list[Path], notes: list[str], advance: Callable[[int], None] = lambda _: None) -> Iterator[Member]:
    """Open each in turn, until the next is asked for. `advance` is told of the bytes that are read from the disk."""
    for file in files:
        with reading(str(file)), file.open("rb", buffering=0) as raw:
            stream = _decompressed(io.BufferedReader(_Counted(raw, advance), BLOCK))
            start = stream.peek(512)
            if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                yield from _in_zip(file, stream, notes)
            elif start[257:263] in (b"ustar\0", b"ustar "):
                yield from _in_tar(file, stream, notes)
            else:
                yield Member(str(file), stream)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in whatever fails while it is read or decompressed."""
    try:
        yield
    except PermissionError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}. Make it readable.") from None
    except _DAMAGE as error:
        raise UserError(f"{name} is damaged or cut short ({error}). Copy or compress it again.") from None


def text_blocks(member: Member, encoding: str | None, notes: list[str]) -> Iterator[tuple[int, str]]:
    """A file's text in blocks, each with the number of its first line. They are decoded as `read_text` decodes."""
    line, held = 1, ""
    decoder = None
    for number, (raw, is_last) in enumerate(_raw_blocks(member)):
        if not number:
            refuse_binary(member.name, raw)
        # ASCII fits every encoding that is detected, so the first block that is not ASCII tells.
        if decoder is None and (encoding or not raw.isascii() or (not number and b"\0" in raw)):
            whole_lines = raw if is_last or b"\0" in raw else raw[: raw.rfind(b"\n") + 1] or raw
            encoding = encoding or detect_encoding(member.name, raw if whole_lines.isascii() else whole_lines, notes)
            try:
                b"\0\0\0\0".decode(encoding, "replace")  # a codec such as `zip` is none for text
                decoder = codecs.getincrementaldecoder(encoding)()
            except LookupError:
                raise unknown_encoding(encoding) from None
        try:
            text = held + (decoder.decode(raw, is_last) if decoder else raw.decode())
        except UnicodeError as error:
            raise invalid_text(member.name, raw, str(encoding), error, line) from None
        text = text if number else text.removeprefix("\ufeff")
        end = len(text.removesuffix("\x1a") if is_last else text.removesuffix("\r").removesuffix("\r"))
        text, held = with_newlines(text[:end]), text[end:]
        if "\0" in text:
            raise nul_byte(member.name, line + text.count("\n", 0, text.index("\0")))
        yield line, text
        line += text.count("\n")


def lines(name: str, blocks: Iterator[tuple[int, str]]) -> Iterator[str]:
    """The lines of `text_blocks`, without their ends."""
    rest = ""
    for number, text in blocks:
        first, *others = text.split("\n")
        if len(rest) + len(first) > LONGEST_LINE:
            cure = f"Write each row on a line. {AS_LINES}" if rest.startswith(("{", "[")) else "Divide it."
            raise UserError(f"{name}, line {number}: it has over {LONGEST_LINE:,} characters. {cure}")
        *whole, rest = [rest + first, *others]
        yield from whole
    if rest:
        yield rest


def with_newlines(text: str) -> str:
    """With \\n for every line end. Python's csv module writes \\r\\r\\n on Windows."""
    return re.sub(r"\r\r?\n|\r", "\n", text) if "\r" in text else text


def _raw_blocks(member: Member) -> Iterator[tuple[bytes, bool]]:
    """Each with whether it is the last."""
    with reading(member.name):
        while raw := member.stream.read(BLOCK):
            yield raw, not member.stream.peek(1)


def _suffix(name: str) -> str:
    return PurePath(_COMPRESSED.sub("", name.lower())).suffix


def _decompressed(stream: io.BufferedReader) -> io.BufferedReader:
    start = stream.peek(10)
    inner: Any
    if start.startswith(b"\x1f\x8b"):
        inner = gzip.GzipFile(fileobj=stream)
    elif start.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        import pyarrow

        inner = pyarrow.CompressedInputStream(stream, "zstd")
    elif re.match(rb"BZh\d1AY&SY", start):
        inner = bz2.open(stream)  # noqa: SIM115
    elif start.startswith(b"\xfd7zXZ\0"):
        inner = lzma.open(stream)  # noqa: SIM115
    else:
        return stream
    return io.BufferedReader(inner, BLOCK)


def _in_zip(file: Path, stream: io.BufferedReader, notes: list[str]) -> Iterator[Member]:
    with zipfile.ZipFile(stream) as archive:
        names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        if "[Content_Types].xml" in names or "META-INF/manifest.xml" in names:
            raise UserError(f"{file} is a workbook or an office document, not text. Export it as text or CSV.")
        for name in _texts_among(names, str(file), notes):
            if archive.getinfo(name).flag_bits & 1:
                raise UserError(f"{file}/{name} is locked with a password. Unpack the archive first.")
            opened: Any = archive.open(name)
            with opened:
                yield Member(f"{file}/{name}", _decompressed(io.BufferedReader(opened, BLOCK)))


def _in_tar(file: Path, stream: io.BufferedReader, notes: list[str]) -> Iterator[Member]:
    """In the archive's own order, for it can only be read from its start."""
    names = []
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for entry in archive:
            if entry.isfile():
                names.append(entry.name)
                if _is_text(entry.name):
                    opened: Any = archive.extractfile(entry)
                    member: Any = io.BufferedReader(_Counted(opened, None), BLOCK)
                    yield Member(f"{file}/{PurePath(entry.name)}", _decompressed(member))
    _texts_among(names, str(file), notes)


def _texts_among(names: list[str], place: str, notes: list[str]) -> list[str]:
    if others := sorted(name for name in names if not _is_text(name) and not _is_hidden(name)):
        notes.append(f"{place}: skipped what is no text of the corpus: {listing(others)}.")
    return sorted(filter(_is_text, names), key=natural)


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX")) for part in PurePath(name).parts)


def _is_text(name: str) -> bool:
    kind = _known_types().get(_suffix(name), "text/plain")
    is_readable = kind.startswith("text/") or kind in ("application/json", "application/zip", "application/x-tar")
    return is_readable and not _is_hidden(name) and not _NO_DATA.fullmatch(PurePath(name).name)


@cache
def _known_types() -> dict[str, str]:
    """Python's own table, which is the same on every machine."""
    binary = dict.fromkeys((".docx", ".xlsx", ".npy", ".npz", ".webp"), "binary")
    # It has other types for mail, markup and code, and for the suffixes of a source language, Malay and Turkish.
    text = dict.fromkeys((".eml", ".latex", ".tex", ".js", ".mjs", ".sh", ".src", ".ms", ".tr"), "text/plain")
    return mimetypes.MimeTypes().types_map[True] | binary | text


class _Counted(io.RawIOBase):
    """A file that tells `advance` how much is read. With none, it is a stream that cannot seek."""

    def __init__(self, file: Any, advance: Callable[[int], None] | None) -> None:
        self.file, self.advance = file, advance

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self.advance is not None

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self.file.readinto(buffer)
        if self.advance:
            self.advance(count)
        return count
