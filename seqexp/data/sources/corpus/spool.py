"""A corpus's bare text as UTF-8, end to end in a scratch file. It is parsed once, and can then be read in any order."""

from __future__ import annotations

import io
import re
import tempfile
import unicodedata
import zlib
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np

from seqexp.base.progress import tracked
from seqexp.data.limits import check_fits
from seqexp.data.sources.corpus import cache
from seqexp.data.sources.corpus.documents import Corpus, Document
from seqexp.data.vocabulary.fixed import utf8
from seqexp.errors import UserError

_PIECE = 1 << 16
"""A longer text is tokenized in pieces of up to so many bytes."""
_BYTES_A_DOCUMENT = 80
_FORETASTE, _MOST_EXPANSION = 1 << 27, 100
"""Real text shrinks to a fifth or so. A long one that expands this much would only fill the disk."""


class Spool:
    """Holds documents in memory while they are few, and then in a file that has no name."""

    def __init__(self, may_use_disk: bool = True) -> None:
        self.file: IO[bytes] = io.BytesIO()
        self.size = 0
        self.ends = array("q")
        self.hashes = array("I")
        """Of each document's text."""
        self.is_plain = True
        """It holds one plain text, and no rows."""
        self._in_memory = may_use_disk
        self._hash = 0

    @classmethod
    def of_text(cls, text: str, key: str) -> Spool:
        """One plain text, which stays in memory."""
        if not text.strip():
            raise UserError(f"{key} is empty but for white space. Give some text.")
        spool = cls(may_use_disk=False)
        spool._write(utf8(text))
        spool._end_document(True)
        return spool

    def fill(self, corpus: Corpus) -> None:
        """Read a corpus's documents, but for the empty ones."""
        read = reported = count = 0

        def advance(size: int) -> None:
            nonlocal read
            read += size

        def newly_read(_: Document) -> int:
            nonlocal reported
            new, reported = read - reported, read
            return new

        corpus.advance = advance
        has_text = False
        total = sum(file.stat().st_size for file in corpus.files)
        for block in tracked(corpus.blocks(), f"reading {corpus.key}", total, newly_read):
            if not block.continues:
                self._end_document(has_text)
                has_text = False
                count += 1
                self.is_plain = count == 1 and not block.columns
                if not count % (1 << 20):
                    check_fits(_BYTES_A_DOCUMENT * count, f"The documents of {corpus.place}", "Join some of them.")
            elif self.size > max(_FORETASTE, _MOST_EXPANSION * read):
                raise UserError(
                    f"{block.file} expands to over {self.size // read:,} times its size, as no real text does. "
                    "If it is what you mean to train on, decompress it first."
                )
            has_text = has_text or bool(block.text.strip())
            self._write(block.text.encode())
        self._end_document(has_text)
        try:
            self.file.flush()
        except OSError as error:
            raise cache.disk_fault(error) from None
        corpus.check_counts(len(self.ends), count - len(self.ends))

    def end_with_one_line_end(self) -> None:
        """An editor may leave any number of line ends after a plain text's last sentence."""
        while not (kept := self.read(max(self.size - _PIECE, 0), self.size).decode("utf-8", "ignore").rstrip()):
            self.size -= _PIECE // 2
        tail = self.read(max(self.size - _PIECE, 0), self.size).decode("utf-8", "ignore")
        self.size -= len(tail[len(kept) :].encode())
        self.file.seek(self.size)
        self._write(b"\n")
        self.ends[-1] = self.size

    def whole(self) -> Texts:
        """All its documents."""
        ends = np.array(self.ends, np.int64)
        return Texts(self, np.append(0, ends[:-1]), ends, np.arange(1, len(ends) + 1))

    def read(self, begin: int, end: int) -> bytes:
        """The bytes between two offsets."""
        self.file.seek(begin)
        return self.file.read(end - begin)

    def close(self) -> None:
        """Give its room back."""
        with suppress(OSError):  # what is left to write is not needed
            self.file.close()

    def _write(self, raw: bytes) -> None:
        if self._in_memory and self.size + len(raw) >= cache.SMALL:
            held = self.read(0, self.size)
            with cache.using_disk() as folder:
                self.file = tempfile.TemporaryFile(buffering=_PIECE, dir=folder)  # noqa: SIM115 (see `close`)
                self.file.write(held)
            self._in_memory = False
        try:
            self.size += self.file.write(raw)
        except OSError as error:
            raise cache.disk_fault(error) from None
        self._hash = zlib.crc32(raw, self._hash)

    def _end_document(self, has_text: bool) -> None:
        if has_text:
            self.ends.append(self.size)
            self.hashes.append(self._hash)
        else:
            self.size = self.file.seek(self.ends[-1] if self.ends else 0)
        self._hash = 0


class Piece(NamedTuple):
    """A document, or a part of a long one, as UTF-8."""

    raw: bytes
    is_last: bool


@dataclass(frozen=True)
class Texts:
    """Some of a spool's documents, or a stretch of its plain text: a split.

    Attributes:
        starts: Each one's first offset.
        ends: The offset after each.
        numbers: Each one's place in its corpus, from 1.
    """

    spool: Spool
    starts: np.ndarray
    ends: np.ndarray
    numbers: np.ndarray

    @property
    def size(self) -> int:
        """In bytes."""
        return int((self.ends - self.starts).sum())

    def chosen(self, which: np.ndarray) -> Texts:
        """The documents at some indices."""
        return Texts(self.spool, self.starts[which], self.ends[which], self.numbers[which])

    def joined(self, other: Texts) -> Texts:
        """These documents, and then the `other` ones."""
        pairs = (self.starts, other.starts), (self.ends, other.ends), (self.numbers, other.numbers)
        return Texts(self.spool, *map(np.concatenate, pairs))

    def stretch(self, begin: int, end: int) -> Texts:
        """Of a plain text, between two offsets."""
        return replace(self, starts=np.array([begin]), ends=np.array([end]))

    def pieces(self) -> Iterator[Piece]:
        """In order. A piece ends where no token would go on."""
        for begin, end in zip(map(int, self.starts), map(int, self.ends), strict=True):
            while end - begin > _PIECE:
                raw = self.spool.read(begin, begin + _PIECE)
                length = _last_boundary(raw)
                yield Piece(raw[:length], False)
                begin += length
            yield Piece(self.spool.read(begin, end), True)

    def sample(self, most: int | None = None) -> Iterator[str]:
        """The text of its pieces, or of evenly spaced ones that have about `most` bytes."""
        fraction = min(most / self.size, 1) if most else 1
        seen = taken = 0
        for raw, _ in self.pieces():
            if taken <= fraction * seen:
                taken += len(raw)
                yield raw.decode()
            seen += len(raw)


def _last_boundary(raw: bytes) -> int:
    """Before the last space between two words, or else after a line's end, or before a letter that joins no other."""
    backwards = raw[: len(raw) // 2 : -1]
    if space := re.search(rb"\S \S", backwards):
        return len(raw) - space.start() - 2
    if blank := re.search(rb"\s", backwards):
        return len(raw) - blank.start()
    text = raw.decode("utf-8", "ignore")
    for end in range(len(text) - 1, len(text) - 64, -1):
        is_hangul_ending = "\u1160" <= text[end] <= "\u11ff"
        if not unicodedata.category(text[end]).startswith("M") and not is_hangul_ending:
            break
    return len(text[:end].encode())
