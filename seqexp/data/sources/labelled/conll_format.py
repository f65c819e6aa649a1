"""The CoNLL formats: a line for each word, columns for its tags, and an empty line after each sentence."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from seqexp.base.plain_text import listing, quoted
from seqexp.errors import UserError

_CONLL_U = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_WORD_TITLES = ("word", "token", "form", "words", "tokens")
_TAG_TITLES = ("tag", "tags", "label", "labels", "ner", "pos", "upos", "chunk")
_METADATA = re.compile(r"#\s*[\w.:-]+( id)?\s*=|# new(doc|par)$")


class Row(NamedTuple):
    """One line that holds a word."""

    line: int
    cells: list[str]


class Columns(NamedTuple):
    """A file's sentences, in which every row has `width` cells."""

    name: str
    sentences: list[list[Row]]
    width: int
    titles: list[str]
    """The columns' names, if a header or the format gives any."""

    def word_column(self, given: str | int) -> int:
        """The column of `data.column`. `auto` is the first, or the second where the first counts the words."""
        if given != "auto":
            return self._find(given, "data.column")
        if titled := [title for title in self.titles if title in _WORD_TITLES]:
            return self.titles.index(titled[0])
        return int(self.width > 1 and _are_numbered(self.sentences))

    def tag_column(self, given: str | int | None) -> int:
        """The column of `data.target`. By default it is the last but for the words', or CoNLL-U's part of speech."""
        if given is not None:
            return self._find(given, "data.target")
        if self.titles == _CONLL_U:
            return _CONLL_U.index("upos")
        return self.width - 2 if self.titles and self.titles[-1] in _WORD_TITLES else self.width - 1

    def _find(self, given: str | int, key: str) -> int:
        name = str(given).lower()
        if name in self.titles:
            return self.titles.index(name)
        if re.fullmatch(r"-?\d{1,9}", name) and -self.width <= int(name) < self.width:
            return int(name) % self.width
        names = f", or one of {listing(self.titles)}" if self.titles else ""
        raise UserError(
            f"{key}={given}: {self.name} has no such column. Give a number from 0 to {self.width - 1}{names}."
        )


def blocks_of(text: str) -> list[list[Row]]:
    """The rows between empty lines, without comments and the marks of a document's start."""
    lines = [line.strip(" \t\ufeff") for line in unicodedata.normalize("NFC", text).split("\n")]
    lines = _with_tabs(lines)
    plain = [line for line in lines if line and not line.startswith("#")]
    has_tabs = 2 * sum("\t" in line for line in plain) > len(plain)
    rows = [Row(number, _cells(line, has_tabs)) for number, line in enumerate(lines, 1)]
    width = _usual_width(rows)
    tags = {row.cells[-1] for row in rows if row.cells and not row.cells[0].startswith("#")}
    blocks: list[list[Row]] = [[]]
    for line, row in zip(lines, rows, strict=True):
        if not line.strip() or line.startswith("-DOCSTART-"):
            blocks.append([])
        elif blocks[-1] or not _is_comment(line, row, width, has_tabs, tags):
            blocks[-1].append(row)
    return [block for block in blocks if block]


def as_columns(name: str, blocks: list[list[Row]]) -> Columns:
    """Check that the `blocks` of the file `name` are a table of words."""
    if not blocks:
        raise UserError(f"{name} holds no word. Write a word and its tag on each line.")
    width = _usual_width([row for block in blocks for row in block])
    for block in blocks:
        for row in block:
            if len(row.cells) != width or not all(row.cells):
                raise UserError(
                    f"{name}, line {row.line}: {quoted(' '.join(row.cells))} fills {sum(map(bool, row.cells))} "
                    f"columns, and most lines have {width}. Give each word its tags, with tabs between the columns "
                    "if a word holds a space."
                )
    titles = [cell.lower() for cell in blocks[0][0].cells]
    if set(titles) & set(_WORD_TITLES) and set(titles) & set(_TAG_TITLES):
        blocks = [blocks[0][1:], *blocks[1:]]
    elif width == 2 and _holds_spans(blocks, 0) and not _holds_spans(blocks, 1):
        titles = ["tag", "word"]
    else:
        titles = []
    # CoNLL-U has further lines for a contraction, as 1-2, and for a word that is left unsaid, as 1.1.
    words = [[row for row in block if not re.fullmatch(r"\d+[-.]\d+", row.cells[0])] for block in blocks]
    if width == len(_CONLL_U) and _are_numbered(words):
        blocks, titles = words, titles or _CONLL_U
    if not any(blocks):
        raise UserError(f"{name} holds only a header. Write a word and its tag on each line after it.")
    return Columns(name, [block for block in blocks if block], width, titles)


def _with_tabs(lines: list[str]) -> list[str]:
    """Where a spreadsheet has saved the columns with commas or semicolons, tabs take their place."""
    filled = [line for line in lines if line]
    for mark in ";,":
        if sum(mark in line and len(line.split()) == 1 for line in filled) > 0.8 * len(filled):
            cell = rf'("(?:[^"]|"")*"|^{mark}(?={mark}[^{mark}])|[^{mark}]*){mark}'  # the mark may be the word too
            return [re.sub(cell, "\\1\t", line).strip("\t") for line in lines]
    return lines


def _unquoted(cell: str) -> str:
    """As a spreadsheet quotes. A word of one or two quotation marks stays as it is."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")+"', cell) else cell


def _cells(line: str, has_tabs: bool) -> list[str]:
    """Where tabs divide the columns, a word may hold spaces."""
    if has_tabs and "\t" in line:
        return [_unquoted(cell.strip(" ")) for cell in re.split("\t+", line)]
    return re.findall(r"[^ \t]+", line)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if row.cells and not row.cells[0].startswith("#"))
    return max(widths, key=widths.__getitem__, default=1)


def _is_comment(line: str, row: Row, width: int, has_tabs: bool, tags: set[str]) -> bool:
    """For a line before a sentence. # may also be a word, and begin a hashtag. `tags` end the lines of other words."""
    if row.cells[0] == "#" and len(row.cells) > 2 and row.cells[-1] not in {*tags, "#"} and row.cells[1] != "#":
        return True
    if not line.startswith("#") or (has_tabs and "\t" in line):
        return False
    is_hashtag = len(row.cells[0].strip("#")) > 0 and len(row.cells) <= width
    return bool(_METADATA.match(line)) or (not is_hashtag and (has_tabs or len(row.cells) != width))


def _are_numbered(sentences: list[list[Row]]) -> bool:
    """Whether the first column counts each sentence's words, from 0 or 1."""
    return any(
        all(row.cells[0] == str(number) for rows in sentences for number, row in enumerate(rows, first))
        for first in (0, 1)
    )


def _holds_spans(sentences: list[list[Row]], column: int) -> bool:
    """Whether a column has BIO or BIOES tags, and nothing else."""
    inside = {row.cells[column] for rows in sentences for row in rows} - {"O"}
    return bool(inside) and all(re.fullmatch(r"[BIES]-.+", tag) for tag in inside)
