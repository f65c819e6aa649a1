"""Excel's workbooks. A formula is never run: its cell holds the value that was stored with it."""

from __future__ import annotations

import csv
import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from seqexp.base.plain_text import listing, override, quoted
from seqexp.data.sources.files import check_size
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, fold
from seqexp.errors import UserError

SUFFIXES = (".xlsx", ".xlsm")
LIMIT = 500_000_000
"""The bytes that a workbook may expand to: unpacked, or as the cells from A1 to the last and the texts in them."""
_A_CELL = 32
_FILLED = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")
_SHARED = re.compile(rb"""\bt=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d{1,9})""")


def as_text(file: Path, source: TableSettings, findings: Findings) -> tuple[str, bytes]:
    """A name for the chosen sheet, and its cells as CSV, in which the header is found as in any other text."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _check_expansion(file)
        with CalamineWorkbook.from_path(file) as book:
            sheets = [info for info in book.sheets_metadata if info.typ == SheetTypeEnum.WorkSheet]
            visible = [info.name for info in sheets if info.visible == SheetVisibleEnum.Visible]
            names = (
                visible if source.sheet is None else [_named(file, [info.name for info in sheets], str(source.sheet))]
            )
            filled = [name for name in names if book.get_sheet_by_name(name).start]
            if not filled:
                raise UserError(f"{file} has no cell that is filled in {listing(names)}. Check data.sheet.")
            sheet = book.get_sheet_by_name(filled[0])
            rows = sheet.to_python()
            top = sheet.start[0] if sheet.start else 0
    except UserError:
        raise
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        raise UserError(f"{file} is not a workbook, or is damaged: {quoted(error)}. Save it again.") from None
    name = str(file)
    if filled[1:]:
        name += f" (its sheet {listing(filled[:1])}; data.sheet can name {listing(filled[1:])})"
        findings.warnings.append(f"{file} has the sheets {listing(filled)}. {override('sheet', filled[0])} was read.")
    text = io.StringIO()
    text.write("\n" * top)  # so that a line's number is its row's
    csv.writer(text, lineterminator="\n").writerows(
        [_text(cell, source.decimal or ".") for cell in row] for row in rows
    )
    return name, text.getvalue().encode()


def _named(file: Path, names: list[str], wanted: str) -> str:
    alike = [name for name in names if name == wanted] or [name for name in names if fold(name) == fold(wanted)]
    if alike := alike or [name for at, name in enumerate(names) if str(at) == wanted]:
        return alike[0]
    raise UserError(f"data.sheet: {file} has no sheet {quoted(wanted)}. Choose from {listing(names, 30)}.")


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
    for part in parts.values():
        height, letters = 0, {b""}
        for cell in _FILLED.finditer(part):
            height = max(height, int(cell[2][:18]))
            letters.add(cell[1])
        width = max(sum(26**at * (letter % 32) for at, letter in enumerate(column[:9][::-1])) for column in letters)
        check(_A_CELL * height * width)
        check(sum(lengths.get(int(cell[1]), 0) for cell in _SHARED.finditer(part)))
