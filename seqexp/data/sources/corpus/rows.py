"""The rows of JSON Lines, CSV and Parquet files, one at a time, each with its line."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from seqexp.base.plain_text import listing, quoted
from seqexp.data.limits import check_fits
from seqexp.data.sources.corpus.files import LONGEST_LINE, Member, reading
from seqexp.data.sources.pandas_json import AS_LINES, table_rows
from seqexp.errors import UserError

Row = tuple[int, dict[str, Any]]
"""A row's line, and its cells by column."""
_HEAD = 300
"""The lines from which a table's separator and header are found."""
_NO_SEPARATOR = "\x1f"
_STRAY_QUOTE = re.compile(r' *"(?!(?:[^"]|"")*+"$)')
"""A cell that begins with a quotation mark, and is no quoted cell."""
_JSON_CURE = (
    f'Write each document on a line, as {{"text": "..."}}. {AS_LINES} '
    "To read the file as plain text, set data.format=text."
)


def json_rows(name: str, lines: Iterator[str]) -> Iterator[Row]:
    """An object or a string on each line, or else one JSON value in all. An inner object's keys are `outer.inner`."""
    numbered = enumerate(lines, 1)
    filled = ((number, line) for number, line in numbered if line and not line.isspace())
    for first, start in islice(filled, 1):
        if start.lstrip().startswith("[") or start.strip() == "{":
            yield from _rows_of_one_value(name, first, _joined(name, chain([start], lines)))
        elif second := next(filled, None):
            for number, line in chain([(first, start), second], filled):
                yield number, _cells(name, number, _json_value(name, number, line))
        else:
            yield from _rows_of_one_value(name, first, start)


def _joined(name: str, lines: Iterable[str]) -> str:
    text = io.StringIO()
    for line in lines:
        size = text.tell()
        if text.write(line + "\n") + size >> 24 > size >> 24:
            check_fits(12 * text.tell(), f"Reading {name}, which is one JSON value,", _JSON_CURE)
    return text.getvalue()


def _json_value(name: str, first: int, text: str) -> Any:
    """Parse a text that begins on the line `first`."""
    try:
        return json.loads(text.removeprefix("\ufeff"))  # files that were joined keep their marks
    except RecursionError:
        raise UserError(
            f"{name}, line {first}: it is nested too deeply. Up to 100 levels would pass. {_JSON_CURE}"
        ) from None
    except ValueError as error:
        number = first - 1 + getattr(error, "lineno", 1)
        raise UserError(f"{name}, line {number}: this is not valid JSON. {_JSON_CURE}") from None


def _rows_of_one_value(name: str, first: int, text: str) -> Iterator[Row]:
    """A list's items and a table's rows are numbered, in place of lines. Any other value is one row."""
    value = _json_value(name, first, text)
    rows = value if isinstance(value, list) else table_rows(value)
    if rows is not None:
        for number, row in enumerate(rows, 1):
            yield number, _cells(name, number, row)
    elif isinstance(value, dict) and _keeps_rows_in_lists(value):
        raise UserError(f"{name} is one JSON object, with its data in lists under {listing(list(value))}. {_JSON_CURE}")
    else:
        yield first, _cells(name, first, value)


def _keeps_rows_in_lists(value: dict[str, Any]) -> bool:
    """As in a list for each column, or in pandas' layouts `split` and `table`."""
    lists = [key for key, inner in value.items() if isinstance(inner, list)]
    return 0 < len(lists) == len(value) or ("data" in lists and not isinstance(value.get("text"), str))


def _cells(name: str, number: int, value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise UserError(f"{name}, line {number}: {quoted(value)} is not a JSON object. {_JSON_CURE}")
    for outer in [key for key, inner in value.items() if type(inner) is dict]:
        value |= {f"{outer}.{key}": cell for key, cell in value.pop(outer).items()}
    return value


def parquet_rows(member: Member) -> Iterator[Row]:
    """Its rows are numbered, in place of lines."""
    import pyarrow
    from pyarrow import parquet

    try:
        with reading(member.name):
            # A row group is read whole. A file that cannot seek lies in an archive, and is read whole itself.
            file = parquet.ParquetFile(member.stream if member.stream.seekable() else io.BytesIO(member.stream.read()))
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            largest = max((group.total_byte_size for group in groups), default=0)
            check_fits(2 * largest, f"A row group of {member.name}", "Write it with a smaller row_group_size.")
            batches = file.iter_batches(64, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield number, _cells(member.name, number, row)
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise UserError(f"{member.name} is no Parquet file, or is damaged: {quoted(error)}. Write it again.") from None


class _Dialect(NamedTuple):
    separator: str
    quoting: Any
    first: int
    """The line of the header, or else of the first row."""
    titles: list[str]
    has_header: bool


def csv_rows(
    name: str, lines: Iterator[str], separator: str | None, wanted: Collection[str], notes: list[str]
) -> Iterator[Row]:
    """The rows below the header, but for empty ones. `wanted` are names that a header should hold."""
    head = list(islice(lines, _HEAD))
    if not any(map(str.strip, head)):
        return
    limit = csv.field_size_limit(LONGEST_LINE)
    try:
        dialect = _dialect(head, "\t" if separator == "tab" else separator, wanted)
        titles = dialect.titles
        if above := [line for line in head[: dialect.first - 1] if line.strip(f' "{dialect.separator}')]:
            notes.append(f"{name}: skipped above the data: {'; '.join(map(quoted, above[:3]))}.")
        if not dialect.has_header:
            notes.append(f"{name} has no header: its columns are called f0 to f{len(titles) - 1}.")
        names = [title or f"f{index}" for index, title in enumerate(titles)]
        if twice := [title for title, count in Counter(names).items() if count > 1]:
            raise UserError(f"{name}, line {dialect.first}: two columns are called {quoted(twice[0])}. Rename one.")
        body: Iterator[str] = islice(chain(head, lines), dialect.first - 1, None)
        # A space after a separator is the text's own, unless the first line has one there too.
        spaced = dialect.separator + (" " if dialect.has_header else ' "') in head[dialect.first - 1]
        is_one_line_a_row = all(line.count("\t") == len(titles) - 1 for line in head[dialect.first - 1 :] if line)
        if (dialect.separator, dialect.quoting) == ("\t", csv.QUOTE_MINIMAL) and is_one_line_a_row:
            body = _with_stray_quotes_quoted(body, len(titles))
        for number, cells in _parsed(name, body, dialect.separator, dialect.quoting, dialect.first, spaced):
            if len(titles) > 1 and _is_empty(cells):  # in the only column, "" is an empty text
                continue
            if [cell.strip(" \ufeff") for cell in cells] == titles:  # also where files were joined
                continue
            if any(map(str.strip, cells[len(titles) :])) or any(titles[len(cells) :]):
                raise UserError(
                    f"{name}, line {number}: it has {len(cells)} cells, and line {dialect.first} has {len(titles)}. "
                    "Correct it, put quotation marks around a cell that holds the separator, or set data.separator."
                )
            yield number, dict(zip(names, chain(cells, [""] * len(names)), strict=False))
    finally:
        csv.field_size_limit(limit)


def _with_stray_quotes_quoted(lines: Iterator[str], width: int) -> Iterator[str]:
    """Many TSV files have no quoting, and a text in one may begin with a quotation mark.

    That would open a cell which swallows the rows below. It is text where its line and the next are both whole rows.
    """
    is_in_cell = False
    for line, following in pairwise(chain(lines, [None])):
        assert line is not None
        if '"' in line:
            cells = line.split("\t")
            is_whole = len(cells) == width and (following is None or following.count("\t") == width - 1)
            if is_whole and not is_in_cell:
                line = "\t".join(_quoted(cell) if _STRAY_QUOTE.match(cell) else cell for cell in cells)
            elif is_in_cell or any(map(_STRAY_QUOTE.match, cells)):
                is_in_cell ^= line.count('"') % 2 == 1
        yield line


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _parsed(
    name: str, lines: Iterable[str], separator: str, quoting: Any, first: int = 1, spaced: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The rows, each with its first line. An empty line is none."""
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=True)
    number = first
    try:
        for cells in reader:
            if cells:
                yield number, cells
            number = first + reader.line_num
    except csv.Error:
        raise UserError(
            f"{name}, line {number}: a quotation mark is not closed, or text follows it. "
            "Put the whole cell in quotation marks, and double those within it."
        ) from None


def _dialect(head: list[str], separator: str | None, wanted: Collection[str]) -> _Dialect:
    """The separator under which most lines have one count of cells. Prose holds commas too, so those come last."""
    options = [(one, csv.QUOTE_MINIMAL) for one in ([separator] if separator else "\t;|,")]
    if separator in (None, "\t"):  # many such files have no quoting, and a text may begin with a quotation mark
        options.append(("\t", csv.QUOTE_NONE))
    if not separator and head[0].strip(' "').casefold() in map(str.casefold, wanted):  # the only column
        options = []
    best, most = None, 0.0
    for option in options:
        rows, fraction_read = _head_rows(head, *option)
        if not rows:
            continue
        widths = Counter(len(cells) for _, cells in rows)
        width = max(widths, key=lambda one: (widths[one], one > 1, -one))
        dialect = _with_header(rows, width, *option, wanted)
        is_table = width > 1 and (dialect.has_header or dialect.first == rows[0][0])
        score = fraction_read * widths[width] / len(rows) + 0.1 * dialect.has_header
        if (is_table or separator) and score > most:
            best, most = dialect, score
    if best:
        return best
    rows, _ = _head_rows(head, _NO_SEPARATOR, csv.QUOTE_MINIMAL)
    return _with_header(rows or [(1, [""])], 1, _NO_SEPARATOR, csv.QUOTE_MINIMAL, wanted)


def _head_rows(head: list[str], separator: str, quoting: Any) -> tuple[list[tuple[int, list[str]]], float]:
    """The rows before any fault, and the fraction of `head` that they make up. Its last row may be cut short."""
    rows = []
    try:
        for number, cells in _parsed("", head, separator, quoting):
            if not _is_empty(cells):
                rows.append((number, cells))
    except UserError:
        return rows, rows[-1][0] / len(head) if rows else 0.0
    return rows, 1.0


def _with_header(
    rows: list[tuple[int, list[str]]], width: int, separator: str, quoting: Any, wanted: Collection[str]
) -> _Dialect:
    """The header is the row with a wanted name, or else the first full row if it is unlike those below."""
    trimmed = [(number, [cell.strip() for cell in cells]) for number, cells in rows]
    names = {name.casefold() for name in wanted}
    wide = [(number, cells) for number, cells in trimmed if len(cells) >= width]
    for at, (number, cells) in enumerate(wide[:20]):
        named = {(index, cell) for index, cell in enumerate(cells) if cell.casefold() in names}
        if at and named:  # `text` may also be a value, as in a column of the kinds of messages
            named -= {pair for _, others in wide if others != cells for pair in enumerate(others)}
        if named:
            return _Dialect(separator, quoting, number, cells, True)
    filled = Counter(sum(map(bool, cells)) for _, cells in trimmed).most_common(1)[0][0]
    full = [row for row in trimmed if sum(map(bool, row[1])) >= min(filled, 2) and len(row[1]) >= min(filled, width)]
    number, first = (full or trimmed)[0]
    below = {pair for _, cells in full[1:] if cells != first for pair in enumerate(cells)}
    is_data = any(
        cell and ((index, cell) in below or re.fullmatch(r"-?[\d.]+|.*\s.*[.!]|(\S+\s+){8}.*", cell, re.DOTALL))
        for index, cell in enumerate(first)
    )
    if is_data:
        return _Dialect(separator, quoting, number, [f"f{index}" for index in range(width)], False)
    return _Dialect(separator, quoting, number, first, True)
