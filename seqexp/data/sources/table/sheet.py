"""A table's cells as they were saved, each able to say where it came from."""

from __future__ import annotations

import difflib
import json
import re
import shlex
import unicodedata
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.errors import UserError

Cells: TypeAlias = pa.ChunkedArray
"""One column. Text, unless it came with a type; an empty cell is null."""


@dataclass
class Findings:
    """What reading has to tell the user, and what it learned for the next file."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    habits: dict[str, str] = field(default_factory=dict)
    """How the training data spells dates and numbers. That settles a later file which is too short to tell."""


@dataclass(frozen=True)
class Sheet:
    """The rows of one file, or of several one after another."""

    name: str
    columns: dict[str, Cells]
    unnamed: frozenset[str]
    """The columns that had no name, and are called f0, f1, ... by their place."""
    lines: np.ndarray
    """Each row's number in its file."""
    files: list[str]
    starts: np.ndarray
    """Each file's first row."""
    separator: str | None = None
    """None where the table is not text."""

    @classmethod
    def of(cls, name: str, titles: list[str], cells: list[Cells], lines: np.ndarray, separator: str | None) -> Sheet:
        """Make one file's sheet, with a distinct name for each column."""
        columns: dict[str, Cells] = {}
        unnamed = set()
        for place, (title, column) in enumerate(zip(titles, cells, strict=True)):
            title = tidy(title)
            nameless = re.fullmatch(r"|Unnamed: \d+", title)
            if nameless and column.null_count == len(column) and any(titles):
                continue
            base = title = f"f{place}" if nameless else title
            while title in columns:
                title = f"{base}.{place}" if title == base else f"{title}_"
            columns[title] = column
            if nameless:
                unnamed.add(title)
        for title in reversed(list(columns)):  # a separator at the end of each line makes no column
            if title not in unnamed or columns[title].null_count < len(lines):
                break
            del columns[title]
        if not len(lines) or not columns:
            raise UserError(f"{name} has no rows of data. Name a table that has some.")
        return cls(name, columns, frozenset(unnamed & set(columns)), lines, [name], np.zeros(1, int), separator)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def has_header(self) -> bool:
        """Whether any column came with a name."""
        return len(self.unnamed) < len(self.columns)

    def keep(self, rows: np.ndarray) -> Sheet:
        """Only the rows of this mask."""
        columns = {name: cells.filter(rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows], starts=np.r_[0, np.cumsum(rows)][self.starts])

    def lookup(self, wanted: str) -> str | None:
        """The column of this name: as it is spelled, or else but for case and spacing."""
        if wanted in self.columns:
            return wanted
        alike = [name for name in self.columns if fold(name) == fold(wanted)]
        if len(alike) > 1:
            raise UserError(f"{self.name}: {quoted(wanted)} could be {listing(alike)}. Spell it as the header does.")
        return alike[0] if alike else None

    def find(self, wanted: str, key: str) -> str:
        """The column that the setting `key` names, or gives the place of."""
        names = list(self.columns)
        if name := self.lookup(wanted):
            return name
        if wanted.isdecimal() and len(wanted) < 9 and int(wanted) < len(names):
            return names[int(wanted)]
        close = difflib.get_close_matches(wanted, names, 1)
        hint = f"Did you mean {quoted(close[0])}? " if close else ""
        hint += "Its columns are" if self.has_header else "No header was found (see data.header), so its columns are"
        raise UserError(f"{key}: {self.name} has no column {quoted(wanted)}. {hint} {listing(names, 30)}.")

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
            raise UserError(
                f"{self.name}: column {quoted(column)} holds {self.columns[column].type}. Give it numbers or text."
            ) from None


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


def natural(text: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key under which 2 comes before 10."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(p.lstrip("0")), p.lstrip("0")) if at % 2 else (0, p) for at, p in enumerate(parts)], text


def quoted(text: object) -> str:
    """A user's text in a message: short, and with no character that a terminal would obey."""
    whole = str(text)
    return json.dumps(whole if len(whole) <= 60 else whole[:57] + "...", ensure_ascii=False)


def override(key: str, texts: list[str]) -> str:
    """The words that set `key` to this list, as a shell and then Hydra take them."""
    escaped = (re.sub(r'(\\*)("|\$\{|$)', lambda m: 2 * m[1] + (m[2] and "\\" + m[2]), text) for text in texts)
    return f"data.{key}=" + shlex.quote("[" + ",".join(f'"{text}"' for text in dict.fromkeys(escaped)) + "]")


def listing(names: list[str], most: int = 10) -> str:
    """The first names, quoted, for a message."""
    return ", ".join(map(quoted, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
