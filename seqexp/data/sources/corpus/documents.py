"""A corpus as documents, whatever its files' format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from seqexp.base.plain_text import counted, listing, override, quoted
from seqexp.data.limits import check_fits
from seqexp.data.sources.corpus.files import Member, find_files, lines, members, reading, text_blocks, with_newlines
from seqexp.data.sources.corpus.rows import Row, csv_rows, json_rows, parquet_rows
from seqexp.data.sources.files import SURROGATE, half_a_pair
from seqexp.errors import UserError

Format = Literal["auto", "text", "jsonl", "csv", "parquet"]
_FORMATS: dict[str, Format] = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "csv"}
_SAMPLE = 200
"""The rows from which the column of text is chosen."""
_BYTES_A_CHARACTER, _BYTES_A_LINE = 12, 500
"""About what a file that is held whole takes in memory, once its lines are cut into cells."""


class Document(NamedTuple):
    """A row of a table, or a plain file.

    Attributes:
        text: With \\n for every line end.
        file: Its file, as a message names it.
        line: Its first line there. In Parquet or a JSON list, its row.
        columns: All of its row, the text too: strings from CSV, and their own types otherwise. A plain file has none.
        continues: It is a further block of the plain file before it.
    """

    text: str
    file: str
    line: int
    columns: dict[str, Any]
    continues: bool = False


@dataclass
class Corpus:
    """The files that one setting names. Each reading opens them anew, and holds only a block of them in memory.

    Attributes:
        place: A file, a folder, a glob or an archive.
        key: The setting that named it, for messages.
        column: The column of text. `auto` is replaced by the one that is chosen, at the first table.
        format: That of every file. `auto` goes by each one's name and start.
        encoding: None detects it.
        separator: That of CSV files. None detects it.
        others: Columns that are not the text, such as labels.
        notes: What was skipped or detected, for the user to read.
        advance: Is told of the bytes that are read from the disk.
    """

    place: str | None
    key: str = "data.train"
    column: str = "auto"
    format: Format = "auto"
    encoding: str | None = None
    separator: str | None = None
    others: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    advance: Callable[[int], None] = lambda _: None

    @cached_property
    def files(self) -> list[Path]:
        """In the order in which they are read."""
        return find_files(self.place, self.key, self.notes)

    def stamp(self) -> list[tuple[int, int]]:
        """What changes when its files do."""
        with reading(str(self.place)):
            return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, self.files)]

    def documents(self, by_line: bool = False) -> Iterator[Document]:
        """Each row of a table, and each plain file whole or `by_line`. Those with no text are skipped, and counted."""
        count = empty = 0
        for document in self.blocks(by_line) if by_line else _joined(self.blocks()):
            if document.text and not document.text.isspace():
                count += 1
                yield document
            else:
                empty += 1
        self.check_counts(count, empty, by_line)

    def check_counts(self, count: int, empty: int, by_line: bool = False) -> None:
        """Refuse a corpus with no document, and note the `empty` ones."""
        if not count:
            raise UserError(f"{self.key}: {self.place} is empty but for white space. Name a file that holds text.")
        if empty:
            self.notes.append(f"Skipped {counted(empty, 'empty line' if by_line else 'empty text')} of {self.place}.")

    def blocks(self, by_line: bool = False) -> Iterator[Document]:
        """Each row of a table, and each plain file in blocks or `by_line`. Empty ones are among them."""
        for member in members(self.files, self.notes, self.advance):
            with reading(member.name):
                start = member.stream.peek(5)
            is_parquet = member.suffix in (".parquet", ".pq") or (start.startswith(b"PAR1") and start[4:5] < b" ")
            if self.format == "parquet" or (self.format == "auto" and is_parquet):
                yield from self._in_column(member.name, parquet_rows(member))
            else:
                yield from self._in_text(member, by_line)

    def _in_text(self, member: Member, by_line: bool) -> Iterator[Document]:
        name = member.name
        blocks = text_blocks(member, self.encoding, self.notes)
        first = next(blocks, (1, ""))
        blocks = chain([first], blocks)
        kind = self.format
        if kind == "auto":
            kind = self._format_of(member, first[1])
        if kind == "jsonl":
            yield from self._in_column(name, json_rows(name, lines(name, blocks)))
        elif kind == "csv":
            wanted = [*self.others, *self._text_names()]
            yield from self._in_column(name, csv_rows(name, lines(name, blocks), self.separator, wanted, self.notes))
        elif by_line:
            yield from (Document(line, name, number, {}) for number, line in enumerate(lines(name, blocks), 1))
        else:
            yield from (Document(text, name, line, {}, index > 0) for index, (line, text) in enumerate(blocks))

    def _format_of(self, member: Member, start: str) -> Format:
        """By its name, or else by its start. A table of labelled texts may have any name, and is told by its header."""
        if member.suffix in _FORMATS:
            return _FORMATS[member.suffix]
        if member.suffix in (".conll", ".conllu"):
            raise UserError(
                f"{member.name} holds words with their tags. Use data=conll, or data.format=text to read the tags as "
                "words."
            )
        if _is_json(start):
            return "jsonl"
        titles = [title.strip(' "').casefold() for title in re.split("[\t;|,]", start.partition("\n")[0])]
        has_name = any(name.casefold() in titles for name in [*self.others, *self._text_names()])
        return "csv" if self.others and len(titles) > 1 and has_name else "text"

    def _text_names(self) -> list[str]:
        """What the column of text may be called. In a trained run's input it may be `text`, as in a request."""
        if self.column == "auto":
            return ["text"]
        return [self.column, "text"] if self.key == "input" else [self.column]

    def _in_column(self, name: str, rows: Iterator[Row]) -> Iterator[Document]:
        sample = list(islice(rows, _SAMPLE if self.column == "auto" else 1))
        if not sample:
            return
        if self.column == "auto":
            self.column = _prose_column(name, [cells for _, cells in sample], self.others)
        titles = sample[0][1]
        alike = (title for own in self._text_names() for title in titles if title.casefold() == own.casefold())
        column = self.column if self.column in titles else next(alike, self.column)
        for line, cells in chain(sample, rows):
            text = cells.get(column)
            if not isinstance(text, str):
                if column not in cells:
                    cure = "call its column of text so" if self.key == "input" else "name the text with data.column"
                    raise UserError(
                        f"{name}, line {line}: there is no column {quoted(column)}, only {listing(list(cells))}. "
                        f"Correct the line, or {cure}."
                    )
                if text is not None:
                    raise UserError(
                        f"{name}, line {line}: the column {quoted(column)} holds {quoted(text)}, which is no text. "
                        "Correct it, or name another with data.column. For token ids, use data=tokens."
                    )
                text = ""
            if not text.isascii() and SURROGATE.search(text):
                raise half_a_pair(name, line)
            yield Document(with_newlines(text), name, line, cells)


def _joined(blocks: Iterator[Document]) -> Iterator[Document]:
    held: list[Document] = []
    size = 0
    for block in chain(blocks, [Document("", "", 0, {})]):
        if held and not block.continues:
            yield held[0]._replace(text="".join(part.text for part in held)) if len(held) > 1 else held[0]
            held = []
        held.append(block)
        size += _BYTES_A_CHARACTER * len(block.text) + _BYTES_A_LINE * block.text.count("\n")
        check_fits(size, f"Reading {block.file} as far as line {block.line:,}", "Use a part of it.")


def _is_json(start: str) -> bool:
    """Whether it begins as an object does, or a list of objects, of texts or of numbers."""
    key, texts, numbers = r'\{\s*"[^"\n]*"\s*:', r'\[\s*"[^"\n]*"\s*,\s*"', r"\[\d+(, ?\d+){2,}\]\n"
    return bool(re.match(rf"\s*((\[\s*)?{key}|{texts}|{numbers})", start))


def _prose_column(name: str, rows: list[dict[str, Any]], others: tuple[str, ...]) -> str:
    """The only column of text; or else the only one of several words a cell; or else the one that is called `text`."""
    words: dict[str, list[float]] = {}
    for row in rows:
        for title, cell in row.items():
            if isinstance(cell, str) and cell.strip() and title.casefold() not in map(str.casefold, others):
                words.setdefault(title, []).append(_words(cell[:1000]))
    texts = [title for title, counts in words.items() if any(counts)]
    prose = [title for title in texts if sum(words[title]) >= 3 * len(words[title])]
    called = [title for title in words if title.casefold() == "text"]
    for found in (texts, prose, called):
        if len(found) == 1:
            return found[0]
    if not texts:
        raise UserError(
            f"{name} has no column of text among {listing(list(rows[0]))}. For numbers use data=table, for token ids "
            "data=tokens, and to read the file as plain text data.format=text."
        )
    choices = ", or ".join(override("column", title) for title in (prose or texts)[:10])
    raise UserError(f"{name} has several columns that may be the text. Name one: {choices}.")


def _words(text: str) -> float:
    """Those with a letter. In a script with no spaces, a word has about two characters."""
    spaced = sum(any(map(str.isalpha, word)) for word in text.split())
    return max(spaced, unspaced_letters(text) / 2)


def unspaced_letters(text: str) -> int:
    """Those of the scripts with no spaces between words: Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese."""
    return len(re.findall("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]", text))
