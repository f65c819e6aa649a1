"""From a path, a folder, a glob or DataFrames to one Sheet."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqexp.base.plain_text import listing, natural, override, quoted
from seqexp.data.sources.files import check_size, existing_file, read_utf8, where_it_lies
from seqexp.data.sources.table.formats import json_lines, partitions, report, wide, workbook
from seqexp.data.sources.table.formats.delimited import first_lines, read_delimited
from seqexp.data.sources.table.formats.layout import detect
from seqexp.data.sources.table.formats.typed import read_frame, read_parquet
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, Sheet, fold
from seqexp.errors import UserError

_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".log", ".parquet", ".pq"}
_SUFFIXES |= {*workbook.SUFFIXES, *json_lines.SUFFIXES}
_SERIES_TAG = re.compile(r"@(frequency|horizon|missing|equallength|problemname|classlabel) ", re.IGNORECASE)
_MOST_NOTES = 5


def read_sheet(place: Any, key: str, source: TableSettings, wanted: list[str], findings: Findings) -> Sheet:
    """All the steps of `place`, which the setting `key` gave. `wanted` are names that a header should hold."""
    split = key.removeprefix("data.")
    wanted = source.listed("id", "time") + wanted
    capped = [(remarks, len(remarks) + _MOST_NOTES) for remarks in (findings.notes, findings.warnings)]

    def blank(name: str | Path) -> Sheet:
        return Sheet(str(name), source, findings, [str(name)])

    if isinstance(place, list):  # as a folder's files are
        sheets = [read_frame(frame, blank(f"{split}[{at}]")) for at, frame in enumerate(place)]
        place = f"{split} DataFrames"
    elif place is not None and not isinstance(place, str | os.PathLike):
        sheets = [read_frame(place, blank(f"{split} DataFrame"))]
    else:
        sheets = _read_files(place, key, wanted, blank, findings)
    if source.layout in ("auto", "long"):
        sheets = [report.with_groups_named(report.without_totals(sheet)) if len(sheet) else sheet for sheet in sheets]
    sheets = wide.as_steps(sheets, wanted)
    for remarks, most in capped:  # each of many files may have the same one
        if len(remarks) > most:
            remarks[most:] = [f"{key}: {len(remarks) - most:,} more such remarks are not shown."]
    sheet = sheets[0] if len(sheets) == 1 else _joined(str(place), sheets)
    sheet = replace(sheet, source=wide.long_settings(source, sheet))
    if source.listed("id", "time"):  # with no id or time to miss, an empty row is a step whose values are missing
        sheet = sheet.without_empty_rows()
    if not len(sheet):
        raise UserError(f"{sheet.name} has no rows of data. Name a table that has some.")
    return sheet


def _read_files(
    place: Any, key: str, wanted: list[str], blank: Callable[[Path], Sheet], findings: Findings
) -> list[Sheet]:
    """A sheet for each file and each sheet of a workbook, or one for all the parts of a table."""
    path = os.path.expanduser(place or "")
    if os.path.isdir(path):
        parts = partitions.in_folder(Path(path), _is_table)
        files = list(parts) or _in_folder(place, key, findings)
    elif glob.has_magic(path) and not os.path.exists(path):
        files = [Path(match) for match in glob.glob(path, recursive=True) if os.path.isfile(match)]
        if not files:
            raise UserError(f"{key}: no file matches {place}. {where_it_lies(path, key)}")
        parts = partitions.among(files)
    else:
        file = existing_file(place, key)
        return _read_file(file, wanted, blank(file))
    check_size(sum(file.stat().st_size for file in files), f"Reading {place}")
    size = 0

    def read(file: Path) -> list[Sheet]:
        nonlocal size
        sheets = _read_file(existing_file(file, key), wanted, blank(file))
        size += sum(cells.nbytes for sheet in sheets for cells in sheet.columns.values())
        check_size(size, f"Reading {place} as far as {file.name}")  # each may be compressed
        return sheets

    if parts:
        return [partitions.as_one(_joined(str(place), partitions.read(parts, read)))]
    sheets = [sheet for file in sorted(files, key=lambda file: natural(str(file))) for sheet in read(file)]
    _refuse_copies(sheets, key)
    return sheets


def _is_table(file: Path) -> bool:
    hidden = file.name.startswith((".", "~$"))
    return not hidden and file.is_file() and Path(file.name.lower().removesuffix(".gz")).suffix in _SUFFIXES


def _in_folder(place: Any, key: str, findings: Findings) -> list[Path]:
    entries = [entry for entry in Path(place).expanduser().iterdir() if not entry.name.startswith((".", "~$"))]
    files = list(filter(_is_table, entries))
    if not files:
        raise UserError(f"{key}: the folder {place} holds no table. Name your files with a glob: {place}/**/*.csv")
    if others := sorted(entry.name for entry in set(entries) - set(files)):
        findings.notes.append(f"{place}: skipped what is not a table: {listing(others)}.")
    return files


def _refuse_copies(sheets: list[Sheet], key: str) -> None:
    """A workbook often lies beside the CSV file that was saved from it, and its rows would count twice."""
    seen: dict[tuple[Path, int], str] = {}
    for sheet in sheets:
        file = Path(sheet.files[0].removesuffix(".gz"))
        if file.suffix.lower() in _SUFFIXES:
            first = seen.setdefault((file.with_suffix(""), len(sheet)), sheet.name)
            if first != sheet.name:
                raise UserError(
                    f"{first} and {sheet.name} have one name and as many rows, so one may be a copy. Choose the files "
                    f"with a glob, as in '{key}={file.parent}/*{file.suffix}', or rename one if both are data."
                )


def _read_file(file: Path, wanted: list[str], blank: Sheet) -> list[Sheet]:
    suffix = file.suffix.lower()
    with file.open("rb") as opened:
        magic = opened.read(5)
    if suffix in (".parquet", ".pq") or (magic.startswith(b"PAR1") and magic[4:] < b" "):
        return [read_parquet(file, blank)]
    if suffix in workbook.SUFFIXES and magic.startswith(b"PK"):
        return _read_workbook(file, wanted, blank)
    raw = read_utf8(file, blank.source.encoding, blank.findings.notes)
    if json_lines.fits(file, raw):
        return [json_lines.read(raw, blank)]
    return [_read_text(raw, blank.source, wanted, blank)]


def _read_workbook(file: Path, wanted: list[str], blank: Sheet) -> list[Sheet]:
    """Several sheets are read as a folder's files are, if they have the same columns."""
    texts = workbook.as_texts(file, blank.source, blank.findings)
    source = replace(blank.source, separator=",")
    if len(texts) == 1:
        return [_read_text(raw, source, wanted, blank) for raw in texts.values()]
    cure = "Name the one to read: " + ", or ".join(override("sheet", title) for title in list(texts)[:10]) + "."
    sheets = []
    for title, raw in texts.items():
        name = f"{file}/{title}"
        try:
            sheets.append(_read_text(raw, source, wanted, replace(blank, name=name, files=[name])))
        except UserError as error:
            raise UserError(f"{error}\n{file} has several sheets. {cure}") from None
    if len({frozenset(map(fold, sheet.columns)) for sheet in sheets}) > 1:
        raise UserError(f"The sheets of {file} have different columns. {cure}")
    blank.findings.notes.append(f"{file}: read the sheets {listing(list(texts))}, which have the same columns.")
    return sheets


def _read_text(raw: bytes, source: TableSettings, wanted: list[str], blank: Sheet) -> Sheet:
    name = blank.name
    lines = first_lines(name, raw, source)
    if any(map(_SERIES_TAG.match, lines)):
        raise UserError(f"{name} is a .ts or .tsf file, and no table. To read its series, set data=ts.")
    is_wide = source.layout == "wide"
    layout = wide.detect(name, raw, lines, source, wanted) if is_wide else detect(name, lines, source, wanted)
    return read_delimited(raw, layout, blank)


def _joined(name: str, sheets: list[Sheet]) -> Sheet:
    """One file after another, their columns matched by name. One may lack a column, unless it has another instead."""
    first = sheets[0]
    titles = list(first.columns)
    chosen = first.source.listed("features") and first.source.listed("features", "target", "id", "time")
    for sheet in sheets[1:]:
        known = set(map(sheet.lookup, titles))
        is_other = None in known and not known >= set(sheet.columns)
        if chosen and all(first.lookup(title) and sheet.lookup(title) for title in chosen):
            is_other = False
        if (
            is_other
            or sheet.has_header != first.has_header
            or not (first.has_header or len(sheet.columns) == len(titles))
        ):
            raise UserError(
                f"{sheet.name} has the columns {listing(list(sheet.columns))}, and {first.name} has "
                f"{listing(titles)}. Give every file the same columns, or choose the files with a glob."
            )
        titles += [title for title in sheet.columns if title not in known]
    columns = {}
    for title in titles:
        found = [(sheet, sheet.lookup(title)) for sheet in sheets]
        alike = len({sheet.columns[own].type for sheet, own in found if own}) == 1
        parts = [(s.columns[own] if alike else s.text(own)) if own else pa.nulls(len(s)) for s, own in found]
        columns[title] = pa.concat_tables([pa.table([part], [""]) for part in parts], promote_options="default")[0]
        if lacking := [sheet.name for sheet, own in found if own is None]:
            first.findings.notes.append(
                f"The column {quoted(title)} is absent from {listing(lacking, 3)}: it is empty."
            )
    starts = np.cumsum([0, *map(len, sheets[:-1])])
    lines = np.concatenate([sheet.lines for sheet in sheets])
    return replace(first, name=name, columns=columns, lines=lines, files=[s.files[0] for s in sheets], starts=starts)
