"""A table's cells as they were saved, each able to say where it came from."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import listing, quoted
from seqexp.data.sources.table.settings import TableSettings
from seqexp.errors import UserError

Cells: TypeAlias = pa.ChunkedArray
"""One column. Text, unless it came with a type; an empty cell is null."""
_NAMELESS = re.compile(r"|Unnamed: \d+")


@dataclass
class Findings:
    """What reading has to tell the user, and what it learned for the next file."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dialect: dict[str, str] = field(default_factory=dict)
    """How the training data spells dates and numbers. That settles a later file which is too short to tell."""
    decided: dict[str, Any] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    def decide(self, key: str, value: Any) -> None:
        """Record the plain value that an `auto` key took. The run stores it, and later files are read with it."""
        self.decided[key] = value

    def doubt(self, message: str) -> None:
        """Note what the file leaves open, with the keys that would settle it. Reading goes on, and is then refused."""
        if message not in self.doubts:
            self.doubts.append(message)

    @contextmanager
    def refusing_doubts(self) -> Iterator[None]:
        """Refuse the doubts that arise inside, in one message. They come before any error, which they may explain."""
        try:
            yield
        except UserError as error:
            if not self.doubts:
                raise
            self.doubt(str(error))
        if self.doubts:
            raise UserError("\n".join(self.doubts))


@dataclass(frozen=True)
class Sheet:
    """The rows of one file, or of several one after another, with the settings that they are read by."""

    name: str
    source: TableSettings
    findings: Findings
    files: list[str]
    columns: dict[str, Cells] = field(default_factory=dict)
    lines: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # each row's number in its file
    starts: tuple[int, ...] | np.ndarray = (0,)  # each file's first row
    separator: str | None = None  # None where the table is not text
    unnamed: frozenset[str] = frozenset()  # the columns that had no name, and are called f0, f1, ... by their place
    aliases: dict[str, str] = field(default_factory=dict)  # what one row of a header of several calls a column

    def holding(self, titles: list[str], full: list[str], cells: list[Cells]) -> Sheet:
        """With a file's columns. `titles` are one row of its header, and `full` the names that all its rows give."""
        names, short = _distinct_names(full), _distinct_names(titles)
        rows = len(cells[0]) if cells else 0
        nameless = [_NAMELESS.fullmatch(tidy(title)) for title in full]
        kept = [at for at, column in enumerate(cells) if column.null_count < rows or not nameless[at]]
        if not rows or not kept:
            raise UserError(f"{self.name} has no rows of data. Name a table that has some.")
        kept = kept if any(titles) else list(range(kept[-1] + 1))
        aliases = {fold(alias): names[at] for at in kept for alias in (f"f{at}", short[at])} if names != short else {}
        columns = {names[at]: cells[at] for at in kept}
        unnamed = frozenset(names[at] for at in kept if nameless[at])
        lines = self.lines if len(self.lines) else np.arange(1, rows + 1)
        return replace(self, columns=columns, lines=lines, unnamed=unnamed, aliases=aliases)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def has_header(self) -> bool:
        """Whether any column came with a name."""
        return len(self.unnamed) < len(self.columns)

    def deciding(self, **values: Any) -> Sheet:
        """Record these decisions, and go on with them as the sheet's settings."""
        for key, value in values.items():
            self.findings.decide(key, value)
        return replace(self, source=replace(self.source, **values))

    def keep(self, rows: np.ndarray) -> Sheet:
        """Only these rows: a mask, or rising indices."""
        rows = np.arange(len(self))[rows]
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows], starts=np.searchsorted(rows, self.starts))

    def without(self, what: str, names: Iterable[str], test: Callable[[str], Cells]) -> Sheet:
        """Less the rows that pass the `test` in each of these columns."""
        rows = np.ones(len(self), bool)
        for name in names:
            rows &= mask(test(name))
            if not rows.any():
                return self
        self.findings.notes.append(f"{self.name}: skipped {rows.sum():,} {what}.")
        return self.keep(~rows)

    def without_empty_rows(self) -> Sheet:
        """Less the rows that hold nothing but spaces."""

        def is_empty(name: str) -> Cells:
            cells = self.columns[name]
            return pc.utf8_is_space(cells).fill_null(True) if cells.type == pa.string() else cells.is_null()

        fullest = sorted(self.columns, key=lambda name: self.columns[name].null_count)
        return self.without("empty rows", fullest, is_empty)

    def count_distinct(self, names: list[str], most_rows: int | None = None) -> int:
        """How many different rows these columns have, among the first `most_rows`."""
        table = pa.table({name: self.columns[name][:most_rows] for name in names})
        return len(table.group_by(table.column_names, use_threads=False).aggregate([]))

    def lookup(self, wanted: str) -> str | None:
        """The column of this name: as it is spelled, or else but for case and spacing."""
        alike = [wanted] if wanted in self.columns else [name for name in self.columns if fold(name) == fold(wanted)]
        if len(alike) > 1:
            raise UserError(f"{self.name}: {quoted(wanted)} could be {listing(alike)}. Spell it as the header does.")
        return alike[0] if alike else self.aliases.get(fold(wanted))

    def find(self, wanted: str, key: str) -> str:
        """The column that the setting `key` names, or gives the place of."""
        names = list(self.columns)
        if name := self.lookup(wanted):
            return name
        if wanted.isdecimal() and len(wanted) < 9 and int(wanted) < len(names):
            return names[int(wanted)]
        hint = "".join(f"Did you mean {quoted(close)}? " for close in difflib.get_close_matches(wanted, names, 1))
        hint += "Its columns are" if self.has_header else "No header was found (see data.header), so its columns are"
        raise UserError(f"{key}: {self.name} has no column {quoted(wanted)}. {hint} {listing(names, 30)}.")

    def named(self, *keys: str) -> list[str]:
        """The columns that these settings name."""
        return list(dict.fromkeys(self.find(name, f"data.{key}") for key in keys for name in self.source.listed(key)))

    def place(self, row: int) -> str:
        """A row's file and line, for a message."""
        file = self.files[np.searchsorted(self.starts, row, side="right") - 1]
        return f"{file}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def fault(self, row: int, column: str, problem: str) -> UserError:
        """The error for one cell."""
        return UserError(f"{self.place(row)}, column {quoted(column)}: {problem}")

    def text(self, column: str) -> Cells:
        """A column as text."""
        try:
            return self.columns[column].cast(pa.string())
        except pa.ArrowException:
            raise self.fault(0, column, f"it holds {self.columns[column].type}. Give it numbers or text.") from None


def full_names(titles: list[str], header: list[list[str]]) -> list[str]:
    """The `titles`, of which each that repeats is joined with the rows of the `header` that tell its columns apart."""
    counts = Counter(titles)
    telling = [row for row in header if row is titles or len(set(zip(titles, row, strict=True))) > len(counts)]
    return [
        " ".join(row[at] for row in telling) if title and counts[title] > 1 else title
        for at, title in enumerate(titles)
    ]


def _distinct_names(titles: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for place, title in enumerate(map(tidy, titles)):
        base = name = f"f{place}" if _NAMELESS.fullmatch(title) else title
        while name in names:
            name = f"{base}.{place}" if name == base else f"{name}_"
        names[name] = None
    return list(names)


def naming(columns: list[str]) -> str | list[str]:
    """The value of a key that names these columns."""
    if len(columns) == 1 and columns[0] not in ("auto", "none"):
        return columns[0]
    return columns or "none"


def as_floats(cells: Cells) -> np.ndarray | None:
    """A column of plain numbers, with NaN for an empty cell. None if it holds anything else."""
    try:
        cells = pc.utf8_trim_whitespace(cells) if cells.type == pa.string() else cells
        values = cells.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowException:
        return None
    return None if np.isinf(values).any() else values


def mask(flags: Cells | pa.Array) -> np.ndarray:
    """PyArrow's booleans as NumPy's. An empty cell is False."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def matches(cells: Cells | pa.Array, pattern: str) -> np.ndarray:
    """Which cells hold the pattern."""
    return mask(pc.match_substring_regex(cells, pattern))


def all_match(cells: Cells, pattern: str) -> bool:
    """Whether the cells are spelled so, but for spaces around them, to judge by the first and the last."""
    try:
        sample = pa.chunked_array(cells[:100].chunks + cells[-100:].chunks).cast(pa.string())
    except pa.ArrowException:
        return False
    return bool(pc.all(pc.match_substring_regex(sample, rf"^\s*({pattern})\s*$")).as_py())


def distinct(cells: Cells) -> tuple[pa.Array, np.ndarray]:
    """The different texts, and each cell's index among them. An empty cell is ""."""
    encoded = pc.dictionary_encode(cells.fill_null("")).combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy()


def tidy(text: str) -> str:
    """One spelling for texts that look the same."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "").split())


@lru_cache(4096)
def fold(name: str) -> str:
    """A name without its case and spacing, to match it by."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold()) or name
