"""Read text with separators into a Sheet: with PyArrow where its rows are even, and else row by row."""

from __future__ import annotations

import csv
import io
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from seqexp.data.files import read_utf8
from seqexp.data.sources.table.layout import SPACES, Layout, detect, is_comment, is_value, parse
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Cells, Findings, Sheet, quoted
from seqexp.errors import UserError

_HEAD, _TAIL = 300, 30  # the lines that are searched for the header, and for a footer
_MOST_COLUMNS = 20_000
_BLOCK = 1 << 16


def read_delimited(file: Path, source: TableSettings, wanted: list[str], findings: Findings) -> Sheet:
    """`wanted` are names that the header should hold."""
    name, raw = str(file), read_utf8(file, source.encoding, findings.notes)
    head = list(islice(io.BytesIO(raw), _HEAD + (source.header or 0)))
    lines = [line.decode().removesuffix("\n") for line in head]
    if not any(map(str.strip, lines)):
        raise UserError(f"{name} is empty, or begins with {_HEAD} empty lines. Name a file that holds a table.")
    if raw[:100].lstrip().startswith((b"{", b"[{", b"[[", b"<?xml", b"<html", b"<!DOCTYPE", b"<table")):
        raise UserError(f"{name} looks like JSON, XML or HTML, not a table. Save it as CSV or Parquet.")
    if max(max(len(line.split()), *map(line.count, ",;\t|")) for line in lines) > _MOST_COLUMNS:
        raise UserError(f"{name} has more than {_MOST_COLUMNS:,} columns. Give each step a row of its own.")
    layout = detect(name, lines, source, wanted)
    header, first = layout.header, layout.first_line
    above = [at for at in range(first) if not (header and header.first <= at < header.end)]
    _note_skipped(findings, name, "above the data", [(at + 1, lines[at]) for at in above], layout)
    if header is None:
        findings.notes.append(f"{name} has no header: its columns are called f0 to f{layout.width - 1}.")

    begin = sum(map(len, head[:first]))
    end = _end_of_data(name, raw, begin, layout, findings)
    if layout.separator == SPACES:
        raw = _single_spaced(raw[begin:end])
        begin, end = 0, len(raw)
    columns, numbers = _even_rows(raw, begin, end, layout) or _uneven_rows(name, raw[begin:end], layout, findings)
    sheet = Sheet.of(name, header.cells if header else [""] * layout.width, columns, numbers, layout.separator)
    return _without_repeated_header(sheet, findings)


def _note_skipped(findings: Findings, name: str, where: str, lines: list[tuple[int, str]], layout: Layout) -> None:
    if lines := [(number, line) for number, line in lines if line.strip(f' \t"{layout.separator}')]:
        shown = "; ".join(f"line {number}, {quoted(line)}" for number, line in lines[:3])
        more = f"; and {len(lines) - 3:,} more" if len(lines) > 3 else ""
        findings.notes.append(f"{name}: skipped {where}: {shown}{more}.")


def _end_of_data(name: str, raw: bytes, begin: int, layout: Layout, findings: Findings) -> int:
    """The end of the last row, before any empty rows, remarks and totals."""
    end, blank = len(raw), f' \t"{layout.separator}'.encode()
    skipped: list[tuple[int, str]] = []
    empty = 0
    while end > begin and len(skipped) < _TAIL:
        start = max(raw.rfind(b"\n", begin, end) + 1, begin)
        line = raw[start:end]
        if line.strip(blank):
            previous = raw[max(raw.rfind(b"\n", begin, max(start - 1, begin)) + 1, begin) : start]
            rows, before = parse([line.decode()], layout.separator), parse([previous.decode()[:-1]], layout.separator)
            if not rows or line.count(b'"') % 2 or start == begin:
                break
            if not layout.is_footer(rows[0], before[0] if before else None):
                if end < len(raw) or len(rows[0].cells) >= layout.least:
                    break
                findings.warnings.append(
                    f"{name}: the last line is cut short, and was skipped: {quoted(line.decode())}."
                )
            skipped.insert(0, (start, line.decode()))
        elif start < len(raw):
            empty += 1
        end = max(start - 1, begin)
    if skipped:
        first = raw.count(b"\n", 0, skipped[0][0]) + 1
        numbered = [(first + raw.count(b"\n", skipped[0][0], start), line) for start, line in skipped]
        _note_skipped(findings, name, "below the data", numbered, layout)
    if empty:
        findings.notes.append(f"{name}: skipped {empty:,} empty rows at the end.")
    return end


def _single_spaced(body: bytes) -> bytes:
    body = body.replace(b"\t", b" ")
    while b"  " in body:
        body = body.replace(b"  ", b" ")
    return body.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")


def _even_rows(raw: bytes, begin: int, end: int, layout: Layout) -> tuple[list[Cells], np.ndarray] | None:
    """The columns and each row's line, if every line is one row of the usual length."""
    names = [str(at) for at in range(layout.length)]
    quotes = raw.find(b'"', begin, end) >= 0
    if layout.length < layout.least or (quotes and raw.find(f'{layout.separator} "'.encode(), begin, end) >= 0):
        return None
    body = pa.py_buffer(raw)[begin:end]
    try:
        table = arrow_csv.read_csv(
            body,
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
            # In a single column, an empty line is an empty cell.
            arrow_csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=quotes, ignore_empty_lines=layout.width > 1
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.arange(raw.count(b"\n", begin, end) + 1)
    if len(lines) != len(table):
        breaks = np.flatnonzero(np.frombuffer(body, np.uint8) == ord("\n"))
        lines = lines[np.diff(breaks, prepend=-1, append=len(body)) > 1]
    columns = table.columns + [pa.chunked_array([pa.nulls(len(table), pa.string())])] * (layout.width - layout.length)
    if len(lines) != len(table) or any(extra.null_count < len(table) for extra in columns[layout.width :]):
        return None
    return columns[: layout.width], lines + layout.first_line + 1


def _uneven_rows(name: str, body: bytes, layout: Layout, findings: Findings) -> tuple[list[Cells], np.ndarray]:
    text = io.TextIOWrapper(io.BytesIO(body), "utf-8", newline="\n")
    reader = csv.reader(text, delimiter=layout.separator, skipinitialspace=True)
    width, least = layout.width, layout.least
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    rows: list[list[str]] = []
    lines: list[int] = []
    remarks: list[tuple[int, str]] = []

    def flush() -> None:
        for chunk, cells in zip(chunks, zip(*rows, strict=True), strict=False):
            chunk.append(pa.array([cell or None for cell in cells], pa.string()))
        rows.clear()

    following = layout.first_line + 1
    try:
        for cells in reader:
            line, following = following, layout.first_line + reader.line_num + 1
            if following > line + 1 and any(_swallowed_rows(cell, layout) for cell in cells):
                raise _open_quote(name, line)
            if len(cells) != width:
                if width > 1 and not any(map(str.strip, cells)):
                    continue
                if cells and is_comment(cells[0]) and not any(map(is_value, cells[1:])):
                    remarks.append((line, layout.separator.join(cells)))
                    continue
                if (cells and len(cells) < least) or any(map(str.strip, cells[width:])):
                    raise _wrong_length(name, line, cells, layout)
                cells = (cells + [""] * width)[:width]
            rows.append(cells)
            lines.append(line)
            if len(rows) == _BLOCK:
                flush()
    except csv.Error:
        raise _open_quote(name, following) from None
    flush()
    _note_skipped(findings, name, "among the data", remarks, layout)
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks], np.array(lines, int)


def _swallowed_rows(cell: str, layout: Layout) -> bool:
    later = [line.split(layout.separator) for line in cell.split("\n")[1:]]
    return any(len(cells) >= layout.least and any(map(is_value, cells)) for cells in later)


def _open_quote(name: str, line: int) -> UserError:
    return UserError(f"{name}, line {line}: a quotation mark is not closed, or a cell is far too long. Correct it.")


def _wrong_length(name: str, line: int, cells: list[str], layout: Layout) -> UserError:
    other = f"the header in line {layout.header.first + 1} has" if layout.header else "the other rows have"
    separator = "spaces" if layout.separator == SPACES else quoted(layout.separator)
    return UserError(
        f"{name}, line {line}: {quoted(layout.separator.join(cells))} has {len(cells)} cells, separated by "
        f"{separator}, and {other} {layout.width}. Correct the line, put quotation marks around a cell that holds "
        "the separator, or set data.separator or data.header."
    )


def _without_repeated_header(sheet: Sheet, findings: Findings) -> Sheet:
    """Files that were joined, and loggers that restart, repeat the header."""
    titles = [title for title in sheet.columns if title not in sheet.unnamed and not is_value(title)]
    if not titles:
        return sheet
    repeats = np.ones(len(sheet), bool)
    for title in titles:
        repeats &= pc.equal(pc.utf8_trim(sheet.columns[title], " \ufeff"), title).fill_null(False).to_numpy()
        if not repeats.any():
            return sheet
    findings.notes.append(f"{sheet.name}: skipped {repeats.sum():,} repeats of the header.")
    return sheet.keep(~repeats)
