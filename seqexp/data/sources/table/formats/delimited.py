"""Read text with separators into a Sheet. PyArrow divides the rows, once they are all of one length."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from seqexp.base.plain_text import quoted
from seqexp.data.sources.pandas_json import AS_LINES
from seqexp.data.sources.table.formats.layout import COMMENT, SPACES, Layout, is_value, parse
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Cells, Sheet
from seqexp.errors import UserError

_HEAD, _TAIL = 300, 30  # the lines that are searched for the header, and for a footer


def first_lines(name: str, raw: bytes, source: TableSettings) -> list[str]:
    """The lines from which the layout is found."""
    lines = [line.decode().removesuffix("\n") for line in islice(io.BytesIO(raw), _HEAD + (source.header or 0))]
    if not any(map(str.strip, lines)):
        raise UserError(f"{name} is empty, or begins with {_HEAD} empty lines. Name a file that holds a table.")
    if re.match(rb"\s*(\{|\[\s*[{\[])", raw[:100]):
        raise UserError(f"{name} looks like one JSON value. Save it as CSV, Parquet or JSON Lines. {AS_LINES}")
    if raw[:100].lstrip().startswith((b"<?xml", b"<html", b"<!DOCTYPE", b"<table")):
        raise UserError(f"{name} looks like XML or HTML, not a table. Save it as CSV, Parquet or JSON Lines.")
    return lines


def read_delimited(raw: bytes, layout: Layout, sheet: Sheet) -> Sheet:
    """The blank `sheet`, filled with the table in the UTF-8 text `raw`."""
    name, header = sheet.name, layout.header
    above = list(enumerate(layout.lines[: layout.first_line], 1))
    if layout.source.header and header is None:
        raise UserError(f"data.header={layout.source.header}: that line of {name} is empty, or absent. 0 is for none.")
    skipped = [(number, line) for number, line in above if not (header and header.first < number <= header.end)]
    _note_skipped(sheet, "above the data", skipped, layout)
    if header is None:
        sheet.findings.notes.append(f"{name} has no header: its columns are called f0 to f{layout.width - 1}.")
    begin = sum(len(line.encode()) + 1 for _, line in above)
    end = _end_of_data(raw, begin, layout, sheet)
    if layout.separator == SPACES:
        raw = raw[begin:end].replace(b"\t", b" ")
        while b"  " in raw:
            raw = raw.replace(b"  ", b" ")
        raw = raw.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
        begin, end = 0, len(raw)
    cells, lines = _even_rows(raw, begin, end, layout) or _uneven_rows(raw[begin:end], layout, sheet)
    sheet = replace(sheet, lines=lines, separator=layout.separator).holding(*layout.titles(), cells)
    titles = [title for title in sheet.columns if title not in sheet.unnamed and not is_value(title)]

    def repeated(title: str) -> Cells:  # as in files that were joined, and where a logger restarts
        cells = sheet.columns[title]
        likely = pc.or_(pc.ends_with(cells, title), pc.ends_with(cells, " "))  # trimming every cell is slow
        return pc.equal(pc.utf8_trim(cells, " \ufeff"), title) if pc.any(likely).as_py() else likely

    return sheet.without("repeats of the header", titles, repeated) if titles else sheet


def _note_skipped(sheet: Sheet, where: str, lines: list[tuple[int, str]], layout: Layout) -> None:
    if shown := [
        f"line {at}, {quoted(line.rstrip(layout.separator))}"
        for at, line in lines
        if line.strip(f' \t"{layout.separator}')
    ]:
        more = [f"and {len(shown) - 3:,} more"] if len(shown) > 3 else []
        sheet.findings.notes.append(f"{sheet.name}: skipped {where}: {'; '.join(shown[:3] + more)}.")


def _end_of_data(raw: bytes, begin: int, layout: Layout, sheet: Sheet) -> int:
    """The end of the last row, before any empty rows, remarks and totals."""
    end = len(raw)
    empty = 0
    skipped: list[tuple[int, str]] = []
    while end > begin and len(skipped) < _TAIL:
        start = max(raw.rfind(b"\n", begin, end) + 1, begin)
        line = raw[start:end].decode()
        if line.strip(f' \t"{layout.separator}'):
            rows = parse([line], layout.separator)
            if not rows or line.count('"') % 2 or start == begin:
                break
            # A label that an earlier row has too is an id, even if it is Max or Total.
            label = next(filter(None, rows[0].cells), "")
            opening = ("\n" + line[: line.find(label) + len(label)] + (line.partition(label or line)[2][:1])).encode()
            if not layout.is_footer(rows[0]) or (line != label and raw.rfind(opening, max(begin - 1, 0), start) >= 0):
                if end < len(raw) or len(rows[0].cells) >= layout.least:
                    break
                sheet.findings.warnings.append(f"{sheet.name}: skipped a last line that is cut short: {quoted(line)}.")
            skipped.insert(0, (start, line))
        else:
            empty += start < len(raw)
        end = max(start - 1, begin)
    first = raw.count(b"\n", 0, end) + 1 if skipped else 0
    _note_skipped(sheet, "below the data", [(first + raw.count(b"\n", end, at), text) for at, text in skipped], layout)
    if empty:
        sheet.findings.notes.append(f"{sheet.name}: skipped {empty:,} empty rows at the end.")
    return end


def _divided(body: pa.Buffer, count: int, separator: str, quotes: bool, skip_empty: bool) -> list[Cells]:
    names = [str(at) for at in range(count)]
    text = dict.fromkeys(names, pa.string())
    return arrow_csv.read_csv(
        body,
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=max(1 << 22, count << 10)),
        arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=quotes, ignore_empty_lines=skip_empty),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=text, null_values=[""], strings_can_be_null=True),
    ).columns


def _even_rows(raw: bytes, begin: int, end: int, layout: Layout) -> tuple[list[Cells], np.ndarray] | None:
    """The columns and each row's line, if every line is one row of the usual length."""
    quotes = raw.find(b'"', begin, end) >= 0
    body = pa.py_buffer(raw)[min(begin, end) : end]
    width = layout.width
    if layout.length < layout.least or (quotes and raw.find(f'{layout.separator} "'.encode(), begin, end) >= 0):
        return None
    try:  # in a single column, an empty line is an empty cell
        cells = _divided(body, layout.length, layout.separator, quotes, skip_empty=width > 1)
    except pa.ArrowInvalid:
        return None
    count = len(cells[0])
    text = np.frombuffer(body, np.uint8)
    first = layout.first_line + 1
    blocks = np.array_split(text, len(text) // 2**18 + 1)  # several times faster than bytes.count
    lines = np.arange(first, first + 1 + sum(np.count_nonzero(block == ord("\n")) for block in blocks))
    if len(lines) != count:
        lines = lines[np.diff(np.flatnonzero(text == ord("\n")), prepend=-1, append=len(body)) > 1]
    if len(lines) != count or any(extra.null_count < count for extra in cells[width:]):
        return None
    return (cells + [pa.chunked_array([pa.nulls(count, pa.string())])] * width)[:width], lines


def _uneven_rows(body: bytes, layout: Layout, sheet: Sheet) -> tuple[list[Cells], np.ndarray]:
    """Pad the rows that may be short, skip the comments, and refuse any other row of a wrong length."""
    separator, width, least = layout.separator, layout.width, layout.least
    line = layout.first_line + 1
    text = io.TextIOWrapper(io.BytesIO(body), "utf-8", newline="\n")
    even = io.StringIO()
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    writer = csv.writer(even)
    lines: list[int] = []
    remarks: list[tuple[int, str]] = []
    try:
        for cells in reader:
            following = layout.first_line + reader.line_num + 1
            inner = [row.split(separator) for c in cells for row in c.split("\n")[1:]] if following > line + 1 else []
            if any(len(row) >= least and any(map(is_value, row)) for row in inner):
                raise csv.Error
            if len(cells) != width and cells and COMMENT.match(cells[0]) and not any(map(is_value, cells[1:])):
                remarks.append((line, separator.join(cells)))
            elif len(cells) == width or width == 1 or any(map(str.strip, cells)):
                if 0 < len(cells) < least or any(map(str.strip, cells[width:])):
                    other = f"the header in line {layout.header.first + 1} has" if layout.header else "other rows have"
                    may_be_wide = width > 8 and not layout.source.listed("time")
                    hint = " If each row is a series, set data.layout=wide." if may_be_wide else ""
                    raise UserError(
                        f"{sheet.name}, line {line}: {quoted(separator.join(cells))} has {len(cells)} cells, separated "
                        f"by {quoted(separator)}, and {other} {width}. Correct the line, put quotation marks around a "
                        f"cell that holds the separator, or set data.separator or data.header.{hint}"
                    )
                writer.writerow(cells[:width] + [""] * (width - len(cells)))
                lines.append(line)
            line = following
    except csv.Error:
        problem = "a quotation mark is not closed, or a cell is far too long"
        raise UserError(f"{sheet.name}, line {line}: {problem}. Correct it.") from None
    _note_skipped(sheet, "among the data", remarks, layout)
    evened = pa.py_buffer(even.getvalue().encode() or b"\n")
    return _divided(evened, width, ",", quotes=True, skip_empty=True), np.array(lines, int)
