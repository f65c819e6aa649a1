"""From a path, a folder, a glob or DataFrames to one Sheet."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import listing, quoted
from seqexp.data.sources.files import check_size, existing_file, read_utf8, where_it_lies
from seqexp.data.sources.table.formats import json_lines, partitions, wide, workbook
from seqexp.data.sources.table.formats.delimited import first_lines, read_delimited
from seqexp.data.sources.table.formats.layout import detect
from seqexp.data.sources.table.formats.typed import read_frame, read_parquet
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Cells, Findings, Sheet, natural
from seqexp.errors import UserError

_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".log", ".parquet", ".pq"}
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
    elif parts := partitions.read(place, _SUFFIXES, lambda file: _read_file(file, wanted, blank(file))):
        sheets = [partitions.as_one(_joined(str(place), parts))]
    else:
        sheets = [_read_file(file, wanted, blank(file)) for file in _files(place, key, findings)]
    sheets = wide.as_steps(sheets, wanted)
    for remarks, most in capped:  # each of many files may have the same one
        if len(remarks) > most:
            remarks[most:] = [f"{key}: {len(remarks) - most:,} more such remarks are not shown."]
    sheet = sheets[0] if len(sheets) == 1 else _joined(str(place), sheets)
    sheet = replace(sheet, source=wide.long_settings(source, sheet))

    def is_empty(name: str) -> Cells:
        cells = sheet.columns[name]
        return pc.utf8_is_space(cells).fill_null(True) if cells.type == pa.string() else cells.is_null()

    if source.listed("id", "time"):  # with no id or time to miss, an empty row is a step whose values are missing
        fullest = sorted(sheet.columns, key=lambda name: sheet.columns[name].null_count)
        sheet = sheet.without("empty rows", fullest, is_empty)
    if not len(sheet):
        raise UserError(f"{sheet.name} has no rows of data. Name a table that has some.")
    return sheet


def _files(place: Any, key: str, findings: Findings) -> list[Path]:
    path = os.path.expanduser(place or "")
    if os.path.isdir(path):
        entries = [entry for entry in Path(path).iterdir() if not entry.name.startswith((".", "~$"))]
        suffixes = {e: Path(e.name.lower().removesuffix(".gz")).suffix for e in entries if e.is_file()}
        files = [file for file in suffixes if suffixes[file] in _SUFFIXES]
        files = files or [file for file in suffixes if suffixes[file] in (*workbook.SUFFIXES, *json_lines.SUFFIXES)]
        if others := sorted(entry.name for entry in set(entries) - set(files)):
            findings.notes.append(f"{place}: skipped what is not a table: {listing(others)}.")
        problem = f"the folder {place} holds no table. Name your files with a glob: {place}/**/*.csv"
    elif glob.has_magic(path) and not os.path.exists(path):
        files = [Path(match) for match in glob.glob(path, recursive=True) if os.path.isfile(match)]
        problem = f"no file matches {place}. {where_it_lies(path, key)}"
    else:
        return [existing_file(place, key)]
    files = [existing_file(file, key) for file in sorted(files, key=lambda file: natural(str(file)))]
    if not files:
        raise UserError(f"{key}: {problem}")
    check_size(sum(file.stat().st_size for file in files), f"Reading {place}")
    return files


def _read_file(file: Path, wanted: list[str], blank: Sheet) -> Sheet:
    name, source = blank.name, blank.source
    suffix = file.suffix.lower()
    with file.open("rb") as opened:
        magic = opened.read(5)
    if suffix in (".parquet", ".pq") or (magic.startswith(b"PAR1") and magic[4:] < b" "):
        return read_parquet(file, blank)
    if suffix in workbook.SUFFIXES and magic.startswith(b"PK"):
        name, raw = workbook.as_text(file, source, blank.findings)
        source = replace(source, separator=",")
    else:
        raw = read_utf8(file, source.encoding, blank.findings.notes)
        if json_lines.fits(file, raw):
            return json_lines.read(raw, blank)
    lines = first_lines(name, raw, source)
    if any(map(_SERIES_TAG.match, lines)):
        raise UserError(f"{name} is a .ts or .tsf file, and no table. To read its series, set data=ts.")
    is_wide = source.layout == "wide"
    layout = wide.detect(name, raw, lines, source, wanted) if is_wide else detect(name, lines, source, wanted)
    return read_delimited(raw, layout, replace(blank, name=name))


def _joined(name: str, sheets: list[Sheet]) -> Sheet:
    """One file after another, their columns matched by name."""
    first = sheets[0]
    titles = list(first.columns)
    for sheet in sheets[1:]:
        if sheet.has_header != first.has_header or not (first.has_header or len(sheet.columns) == len(titles)):
            raise UserError(
                f"{sheet.name} has the columns {listing(list(sheet.columns))}, and {first.name} has "
                f"{listing(titles)}. Give every file the same columns, or choose the files with a glob."
            )
        known = set(map(sheet.lookup, titles))
        titles += [title for title in sheet.columns if title not in known]
    columns = {}
    for title in titles:
        found = [(sheet, sheet.lookup(title)) for sheet in sheets]
        alike = len({sheet.columns[own].type for sheet, own in found if own}) == 1
        parts = [(s.columns[own] if alike else s.text(own)) if own else pa.nulls(len(s)) for s, own in found]
        columns[title] = pa.concat_tables([pa.table([part], [""]) for part in parts], promote_options="default")[0]
        if lacking := [sheet.name for sheet, own in found if own is None]:
            first.findings.warnings.append(
                f"The column {quoted(title)} is absent from {listing(lacking, 3)}: it is empty."
            )
    starts = np.cumsum([0, *map(len, sheets[:-1])])
    lines = np.concatenate([sheet.lines for sheet in sheets])
    return replace(first, name=name, columns=columns, lines=lines, files=[s.files[0] for s in sheets], starts=starts)
