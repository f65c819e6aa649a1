"""Find the table in a text: its separator, its header, and where its rows begin and end.

All of it rests on one distinction: a cell is a value (a number, a date or a time), a word, or empty.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from seqexp.data.sources.table.cells.markers import MISSING, NO_NUMBER
from seqexp.data.sources.table.cells.numerals import CURRENCY, FLAGS
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import fold, full_names
from seqexp.errors import UserError

SPACES = " "  # as a separator: any run of spaces and tabs
SEPARATORS = ("\t", ";", "|", ",", SPACES)
COMMENT = re.compile(r"```|#(?!\d|N/A|DIV|VALUE|REF|NUM|NAME)")  # at the head of a first cell
_SPELLED = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_VALUE = re.compile(
    r"[-+−(]?(?:\d{1,3}(?:[., '\xa0\u202f]\d{3}){1,9}(?:[.,]\d*)?|\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?[-)]?"
    rf"|(?:\d{{1,4}}[-/.:]\d\d?|\d\d?[- ]{_MONTH}[- ]\d|{_MONTH} \d\d?, \d)[-+/.:\d tz]*(?:[ap]m|utc)?|true|false",
    re.IGNORECASE,
)
_AMOUNT = re.compile(  # 10K may well be a column's name
    rf"[-(]?(?:{CURRENCY} ?[-(]?\d[\d.,'\s]*[kKMB]?|\d[\d.,'\s]*(?:{CURRENCY}|%)|\d+[.,]\d+(?:[kKMB]|{FLAGS}))\)?"
)
_LABEL = re.compile(r"(?i)(?:data[ _])?(?:fields|columns|header):\s*")  # before the names, in a comment
_UNIT = re.compile(r"[\[(].*[\])]|[°%µ].*|\w{1,3}/\w{1,3}|-+|[kmMh]?(?:s|m|g|V|A|W|Wh|Pa|Hz|bar)|deg ?\w|rpm|ppm")
_TOTAL = re.compile(r"(?:grand )?(?:totals?|totaal|totale|sum|summe|gesamt|mean|average|avg|min|max|count)\W*", re.I)
_PROFILED, _MOST_COLUMNS = 50, 20_000


class Row(NamedTuple):
    """One record of the text, divided into cells."""

    first: int  # its first line, counted from 0
    end: int
    cells: list[str]

    @property
    def used(self) -> int:
        """Its length without the empty cells at its end."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)

    @property
    def is_comment(self) -> bool:
        """Whether the row is a comment."""
        return bool(self.cells and COMMENT.match(self.cells[0]))


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, an amount, a date or a time."""
    return len(cell) < 100 and bool(_VALUE.fullmatch(cell) or _AMOUNT.fullmatch(cell))


def _or_left(left: str, cell: str) -> str:
    return cell or left


def parse(lines: list[str], separator: str) -> list[Row]:
    """Divide lines into rows of cells."""
    if separator == SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    with suppress(csv.Error):  # a cell of absurd length: the rows before it must do
        for cells in reader:
            rows.append(Row(rows[-1].end if rows else 0, reader.line_num, [cell.strip() for cell in cells]))
    return rows


class Layout:
    """The first `lines` of a text, as one separator divides them. `wanted` are names that the header should hold."""

    def __init__(self, separator: str, lines: list[str], source: TableSettings, wanted: list[str]) -> None:
        self.separator, self.lines, self.source = separator, lines, source
        self.wanted = {fold(title) for title in wanted if not is_value(title)}
        self.rows = [row for row in parse(lines, separator) if any(row.cells)]
        valued = [row for row in self.rows[-_PROFILED:] if any(map(is_value, row.cells))]
        self.sample = [row for row in valued if not row.is_comment] or valued or self.rows[-_PROFILED:]  # likely data
        # The usual number of cells. Long rows count for more, or a short table's title would outvote it.
        counts = Counter(len(row.cells) for row in self.sample)
        self.length = max(counts, key=lambda length: (counts[length] * min(length, 3), length), default=1)
        self.usual = [row for row in self.sample if len(row.cells) == self.length]
        columns = enumerate(zip(*(row.cells for row in self.usual), strict=True))
        counted = ((at, sum(map(is_value, cells)), sum(map(self.is_word, cells))) for at, cells in columns)
        self.value_columns = [at for at, values, words in counted if values >= max(words, 1)]
        self.data = next((at for at, row in enumerate(self.rows) if self._is_data(row)), min(1, len(self.rows)))

    @cached_property
    def index_row(self) -> Row | None:
        """The last row of a header of three or more, in which pandas names only the first columns: Date,,,"""
        for upper, lower, row in zip(self.rows, self.rows[1:], self.rows[2 : self.data], strict=False):
            full = len(upper.cells) == len(row.cells) and min(upper.used, lower.used) > max(row.used, lower.used / 2)
            full = full and not any(lower.cells[1 : row.used]) and not any(map(is_value, upper.cells[: row.used + 1]))
            names = all(self.is_word(cell) and not _UNIT.fullmatch(cell) for cell in row.cells[: row.used])
            if full and names and all(row.cells[0] != other.cells[0] for other in self.usual if other is not row):
                return row
        return None

    @cached_property
    def header(self) -> Row | None:
        """The row that names the columns, if any."""
        if self.source.header is not None:
            return next((self.bare(row) for row in self.rows if row.first + 1 == self.source.header), None)
        data = self.data
        above = [self.bare(row) for row in self.rows[:data] if row is not self.index_row and not self._is_remark(row)]
        found = not self.wanted or any(self.hits(row) == len(self.wanted) for row in above)
        named = [] if found else [self.bare(row) for row in self.rows[data:] if self.hits(row)]
        if len(named) > 2 or any(
            len(row.cells) == row.used == self.length and self._fits_as_header(row) for row in above
        ):
            named = [row for row in named if not self._is_data(row)]  # the name is a value, as in a column of variables
        if fitting := [row for row in above + named if self._fits_as_header(row)]:
            return max(fitting, key=self._header_score)
        if data < len(self.rows) and self._is_numbered_header(data):
            return self.rows[data]
        # A header of the wrong length must not pass for a title. Taken as the header, it gets its error.
        candidates = [row for row in self.rows[:data] if not row.is_comment and not any(map(is_value, row.cells))]
        slack = 1 if self.separator == SPACES else self.length / 2
        close = (r for r in candidates[::-1] if r.used > 1 and (self.hits(r) or abs(r.used - self.length) <= slack))
        row = next(close, None)
        return row._replace(cells=["", *row.cells]) if row and self._lacks_row_names(row) else row

    @cached_property
    def first_line(self) -> int:
        """Where the data begins: after the header and any rows of units, or else after the title."""
        if self.header is None:
            titles = [row for row in self.rows if self._is_title(row)]
            first = next((row.first for row in self.rows if row not in titles), 0)
            return 0 if self.length == 1 and not any(row.first < first for row in titles) else first
        line = max(self.header.end, self.index_row.end if self.index_row else 0)
        for row in [row for row in self.rows if row.first >= line][:3]:
            words = [cell for cell in self._at_values(row) if self.is_word(cell)]
            numberless = not any(re.match(r"\W*\d", cell) and "/" not in cell for cell in words)
            if not words or not numberless or any(map(is_value, row.cells)):
                break
            if len(self.value_columns) == 1 and not _UNIT.fullmatch(words[0]):
                break
            line = row.end
        return line

    @cached_property
    def width(self) -> int:
        """How many cells a row may fill."""
        return len(self.header.cells) if self.header else self.length

    @cached_property
    def least(self) -> int:
        """How many cells a row must have. Some programs leave out a remark that is empty."""
        named = self.header.used if self.header else max((row.used for row in self.usual), default=1)
        if self.separator != SPACES and self.value_columns and any(len(row.cells) >= named for row in self.sample):
            return min(named, self.value_columns[-1] + 1)
        return named

    def titles(self) -> tuple[list[str], list[str]]:
        """The header's cells; and the columns' full names, where it has several rows."""
        header = self.header
        if header is None:
            return [""] * self.width, [""] * self.width
        rows = [r for r in self.rows if r.end <= self.first_line and len(r.cells) == self.width and r.used > 1]
        rows = sorted([header, *(row for row in rows if row.first != header.first and row is not self.index_row)])
        # Cells that a spreadsheet had merged are empty but for the first.
        used = max(row.used for row in rows)
        spread = [[*accumulate(row.cells[:used], _or_left), *row.cells[used:]] for row in rows[:-1]] + [rows[-1].cells]
        names = full_names(spread[rows.index(header)], spread)
        if 2 * sum(map(bool, header.cells)) <= used and header == rows[-1]:  # the rows above name the others
            names = [own or top for own, top in zip(header.cells, full_names(spread[0], spread), strict=True)]
        names = names if len(set(names[:used])) == used else header.cells
        index = self.index_row.cells[: self.index_row.used] if self.index_row else []
        return header.cells, (index + names[len(index) :])[: self.width]

    def score(self) -> tuple[bool, bool, float]:
        """How well the separator explains the text: it fits the header and the rows, and leaves the values whole."""
        cells = [cell for row in self.usual for cell in row.cells]
        values = [cell for cell in cells if is_value(cell)]
        headed = bool(values) and self.header is not None and self._fits_as_header(self.header)
        weight = 0.5 if self.separator == SPACES and len(values) < len(cells) else 1  # names hold spaces too
        even = len(self.usual) >= 0.8 * len(self.sample)
        return headed and weight == 1, headed or even, weight * sum(map(len, values)) * (2 if headed else 1)

    def is_footer(self, row: Row) -> bool:
        """Whether this last row is a remark or a total, and no step."""
        if not any(row.cells):
            return True
        place, label = next((at, cell) for at, cell in enumerate(row.cells) if cell)
        if is_value(label) or not self.is_word(label):
            return False
        values = sum(map(is_value, self._at_values(row)))
        words = [cell for cell in self._at_values(row) if self.is_word(cell)]
        if len(row.cells) < self.least or row.used > self.width:
            return 2 * values <= len(self.value_columns) or bool(_TOTAL.fullmatch(label))
        if _TOTAL.fullmatch(label) or (self.separator == SPACES and len(words) > max(values, 1)):
            return True
        sentence = row.is_comment or " " in label or (row.used == place + 1 and not any(map(str.isdigit, label)))
        return sentence and not any(map(is_value, row.cells)) and bool(self.value_columns)

    def is_word(self, cell: str) -> bool:
        """Whether a cell is neither a value nor missing."""
        is_missing = cell.casefold() in MISSING or re.match(NO_NUMBER, cell) or cell in self.source.listed("missing")
        return not (is_value(cell) or is_missing)

    def _at_values(self, row: Row) -> list[str]:
        return [row.cells[at] for at in self.value_columns if at < len(row.cells)]

    def _is_data(self, row: Row) -> bool:
        values = sum(map(is_value, self._at_values(row)))
        return 2 * values > len(self.value_columns) and (not row.is_comment or row in self.sample)

    def _is_title(self, row: Row) -> bool:
        if row.is_comment:
            return row not in self.sample
        label = next(cell for cell in row.cells if cell)
        if self.source.header == 0 and len(row.cells) == self.length:
            return False
        return self.is_word(label) and (len(row.cells) != self.length or not any(map(is_value, row.cells)))

    def bare(self, row: Row) -> Row:
        """Without the # that NumPy and gnuplot put before a header, or a label such as "Fields:" after that."""
        first, *rest = row.cells
        if not first.startswith("#") or (first == "#" and self.separator != SPACES):
            return row
        if self.separator != SPACES:
            return row._replace(cells=[_LABEL.sub("", first[1:].strip(), count=1), *rest])
        cells = [first[1:], *rest] if first != "#" else rest
        if cells and _LABEL.fullmatch(cells[0]):
            return row._replace(cells=cells[1:])
        return row._replace(cells=cells) if len(cells) >= self.length else row

    def _is_remark(self, row: Row) -> bool:
        """Whether this is a comment that has as many words as there are columns by chance, if at all."""
        if not row.is_comment:
            return False
        cells = self.bare(row).cells
        if self.wanted and self.hits(self.bare(row)) == len(self.wanted) and cells[0] != "#":
            return False
        is_prose = any(cell.endswith(":") or ": " in cell for cell in cells) or "".join(cells).endswith(".")
        comments = [other for other in self.rows[: self.data] if other.is_comment and other is not row]
        later = (self.bare(other).cells for other in comments if other.first > row.first)
        is_last = all(len(others) == len(cells) or not any(map(str.isalpha, "".join(others))) for others in later)
        is_labelled = _LABEL.match(self.lines[row.first].lstrip("# "))
        return (
            is_prose
            or not (is_last or is_labelled)
            or (cells[:1] == ["#"] and self.separator == SPACES and bool(comments))
        )

    def hits(self, row: Row) -> int:
        """How many of the wanted names the row holds."""
        return len(self.wanted & {fold(cell) for cell in row.cells if not is_value(cell)})

    def _fits_as_header(self, row: Row) -> bool:
        filled = max((usual.used for usual in self.usual), default=1)
        longest = max((len(other.cells) for other in self.sample), default=1)
        if len(row.cells) < filled or row.used > longest:
            return False
        words = [cell for cell in row.cells if self.is_word(cell)]
        at_values = self._at_values(row)
        names = sum(self.is_word(cell) and any(map(str.isalpha, cell)) for cell in at_values)
        wordy = 2 * len(words) >= filled and (names > sum(map(is_value, at_values)) or not at_values)
        return wordy or bool(self.hits(row))

    def _lacks_row_names(self, header: Row) -> bool:
        """R leaves the first column out of the header. A comma or a space within a value would look the same."""
        names, line = [row.cells[0] for row in self.usual], self.lines[self.usual[0].first].lstrip()
        counted = all(map(str.isdecimal, names)) and (self.separator == SPACES or "." in line)
        plain = line.startswith('"') or self.separator in "\t;|" or counted
        return plain and len(header.cells) == self.length - 1 and len(set(names)) == len(names)

    def _header_score(self, row: Row) -> tuple[int, bool, int, int]:
        names = {cell for cell in row.cells if self.is_word(cell) and not _UNIT.fullmatch(cell)}
        comment = self.lines[row.first].startswith(("# ", "```"))
        # Of two that are equal, the second holds units. But spaces can divide a title into just as many words.
        late = self.separator == SPACES or self.length == 1
        return self.hits(row), not comment, len(names), row.first if late else -row.first

    def _is_numbered_header(self, at: int) -> bool:
        """As in "time,1,2,3", or the "0,1,2" that pandas writes above unnamed columns, or quantiles: "5%,95%"."""
        cells = self.rows[at].cells
        later = [cell for row in self.rows[at + 1 : at + _PROFILED] for cell in row.cells]
        if later and "%" in "".join(cells) and "%" not in "".join(later):
            return all(cell.endswith("%") for cell in cells if is_value(cell))
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
        if len(numbers) < sum(map(is_value, cells)) or not all(a < b for a, b in pairwise(numbers)):
            return False
        if any(cell.isalpha() and self.is_word(cell) for cell in self._at_values(self.rows[at])):
            return True
        below = [cell for row in self.rows[at + 1 : at + _PROFILED] for cell in row.cells[-len(numbers) :]]
        fractions = bool(below) and all("." in cell for cell in below if cell)
        return numbers == list(range(len(numbers))) and fractions and len(numbers) >= len(cells) - (not cells[0])


def given_separator(lines: list[str], source: TableSettings) -> str | None:
    """The separator that `data.separator` names, or the first line."""
    told = re.fullmatch(r'"?sep=([\t;|,:])"?\W*', lines[0])
    separator = told and told[1] if source.separator is None else _SPELLED.get(source.separator, source.separator)
    if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
        raise UserError(f"data.separator={source.separator} is not a separator. Give one character, tab or space.")
    return separator


def detect(name: str, lines: list[str], source: TableSettings, wanted: list[str]) -> Layout:
    """The layout of the text that begins with `lines`."""
    if max(max(len(line.split()), *map(line.count, ",;\t|")) for line in lines) > _MOST_COLUMNS:
        raise UserError(f"{name} has over {_MOST_COLUMNS:,} columns. If a row is a series, set data.layout=wide.")
    if separator := given_separator(lines, source):
        return Layout(separator, lines, source, wanted)
    text = "".join(lines)
    present = [mark for mark in SEPARATORS if mark in text or (mark == SPACES and "\t" in text)]
    candidates = [Layout(mark, lines, source, wanted) for mark in present]
    layouts = [layout for layout in candidates if layout.length > 1]
    single = Layout(";", lines, source, wanted)
    best = max(layouts, key=Layout.score, default=single)
    if best.separator == "," and best.length == 2 and not (best.header and best.header.used == 2):
        joined = [",".join(row.cells) for row in best.usual]
        if all(re.fullmatch(rf"-?\d+,\d+|-?[\d.]+,\d+\s?(%|{CURRENCY})", row) and row in text for row in joined):
            if single.header or source.decimal == ",":
                return single
            if source.decimal is None:
                raise UserError(
                    f'{name}: "{joined[0]}" may be two columns, or one number. '
                    f"Say which, with data.separator=comma or data.decimal=,"
                )
    return best
