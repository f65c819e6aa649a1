"""Excel's workbooks. A formula is never run: its cell holds the value that was stored with it."""

from __future__ import annotations

import csv
import io
import re
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

from seqexp.base.plain_text import listing, quoted
from seqexp.data.sources.files import check_size
from seqexp.data.sources.table.formats.layout import is_value
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, fold
from seqexp.errors import UserError

SUFFIXES = (".xlsx", ".xlsm")
LIMIT = 500_000_000
"""The bytes that a workbook may expand to: unpacked, or as the cells from A1 to the last and the texts in them."""
_A_CELL = 32
_FILLED = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")
_SHARED = re.compile(rb"""\bt=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d{1,9})""")


def as_texts(file: Path, source: TableSettings, findings: Findings) -> dict[str, bytes]:
    """The sheet that `data.sheet` names, or else each that holds data, by its name.

    A sheet's cells are given as CSV, in which the header is found as in any other text.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _check_expansion(file)
        with CalamineWorkbook.from_path(file) as book:
            sheets = [info for info in book.sheets_metadata if info.typ == SheetTypeEnum.WorkSheet]
            visible = [info.name for info in sheets if info.visible == SheetVisibleEnum.Visible]
            named = _named(file, [info.name for info in sheets], source.sheet)
            filled = {name: book.get_sheet_by_name(name) for name in named or visible}
            # Empty rows go above the first, so that a line's number is its row's.
            rows: dict[str, list[Any]]
            rows = {name: [[]] * sheet.start[0] + sheet.to_python() for name, sheet in filled.items() if sheet.start}
    except UserError:
        raise
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        raise UserError(f"{file} is not a workbook, or is damaged: {quoted(error)}. Save it again.") from None
    if not rows:
        raise UserError(f"{file} has no cell that is filled in {listing(list(filled))}. Check data.sheet.")
    names = list(rows)[:1] if source.sheet is not None else [name for name in rows if _holds_data(rows[name])]
    names = names or list(rows)
    if skipped := [name for name in rows if name not in names]:
        findings.notes.append(f"{file}: skipped the sheets {listing(skipped)}. data.sheet can name one.")
    return {name: _as_csv(rows[name], source.decimal or ".") for name in names}


def _named(file: Path, names: list[str], wanted: str | int | None) -> list[str]:
    """The sheet that is `wanted`, in a list. It is empty if the choice is left to the cells."""
    alike = [name for name in names if name == str(wanted)] or [n for n in names if fold(n) == fold(str(wanted))]
    alike = alike or [name for at, name in enumerate(names) if str(at) == str(wanted)]
    if not alike and wanted not in (None, "first"):
        raise UserError(f"data.sheet: {file} has no sheet {quoted(wanted)}. Choose from {listing(names, 30)}.")
    return [] if wanted is None else alike[:1]


def _holds_data(rows: list[list[Any]]) -> bool:
    """A sheet of remarks has words, and perhaps one date or version."""
    valued = (row for row in rows if any(not isinstance(cell, str) or is_value(cell.strip()) for cell in row))
    return len(list(islice(valued, 2))) == 2 or (len(rows) == 2 and any(isinstance(cell, float) for cell in rows[1]))


def _as_csv(rows: list[list[Any]], mark: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_text(cell, mark) for cell in row] for row in rows)
    return text.getvalue().encode()


def _text(cell: Any, mark: str) -> str:
    if not isinstance(cell, float):
        return " ".join(str(cell).splitlines())
    text = repr(cell).removesuffix(".0")
    if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        text += "0"  # or 1.234 could be read as a thousand
    return text.replace(".", mark)


def _check_expansion(file: Path) -> None:
    """The library holds a sheet as a full rectangle, with a copy of a shared text in each cell that has it."""

    def check(size: int) -> None:
        if size > LIMIT:
            raise UserError(
                f"{file} expands to {min(size, 10**18) / 1e6:,.0f} MB, and the limit for a workbook is "
                f"{LIMIT / 1e6:,.0f} MB. Delete any stray cell far from the table, or save it as CSV or Parquet."
            )
        check_size(size, f"Reading {file}, once expanded,")

    with zipfile.ZipFile(file) as archive:
        check(sum(entry.file_size for entry in archive.infolist()))
        parts = {entry.filename.lower(): archive.read(entry) for entry in archive.infolist()}
    shared = b"".join(part for name, part in parts.items() if name.endswith("sharedstrings.xml"))
    lengths = dict(enumerate(map(len, re.split(rb"<(?:\w+:)?si\b", shared)[1:])))
    cells = 0
    for part in parts.values():
        height, letters = 0, {b""}
        for cell in _FILLED.finditer(part):
            height = max(height, int(cell[2][:18]))
            letters.add(cell[1])
        width = max(sum(26**at * (letter % 32) for at, letter in enumerate(column[:9][::-1])) for column in letters)
        cells += height * width
        check(_A_CELL * cells)
        check(sum(lengths.get(int(cell[1]), 0) for cell in _SHARED.finditer(part)))
