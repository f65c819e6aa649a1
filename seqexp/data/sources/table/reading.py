"""From a path, a folder, a glob or a DataFrame to one Sheet."""

from __future__ import annotations

import glob
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.data.files import check_size, existing_file
from seqexp.data.sources.table.delimited import read_delimited
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Cells, Findings, Sheet, listing, natural, quoted
from seqexp.errors import UserError

if TYPE_CHECKING:
    from pandas import DataFrame

_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".log", ".parquet", ".pq"}
_MOST_NOTES = 5


def read_sheet(place: Any, key: str, source: TableSettings, wanted: list[str], findings: Findings) -> Sheet:
    """All the rows of `place`, which the setting `key` gave. `wanted` are names that a header should hold."""
    if place is not None and not isinstance(place, str | os.PathLike):
        return _from_frame(place, f"{key.removeprefix('data.')} DataFrame")
    own = Findings()
    sheets = [_read_file(file, source, wanted, own) for file in _files(place, key, findings)]
    for kept, found in ((findings.notes, own.notes), (findings.warnings, own.warnings)):
        kept += found[:_MOST_NOTES]
        if len(found) > _MOST_NOTES:
            kept.append(f"{place}: {len(found) - _MOST_NOTES:,} more such remarks are not shown.")
    return sheets[0] if len(sheets) == 1 else _joined(str(place), sheets, findings)


def _files(place: Any, key: str, findings: Findings) -> list[Path]:
    path = os.path.expanduser(place or "")
    if os.path.isdir(path):
        entries = [entry for entry in Path(path).iterdir() if not entry.name.startswith((".", "~$"))]
        files = [e for e in entries if e.is_file() and Path(e.name.lower().removesuffix(".gz")).suffix in _SUFFIXES]
        if others := sorted(entry.name for entry in set(entries) - set(files)):
            findings.notes.append(f"{place}: skipped what is not a table: {listing(others)}.")
        if not files:
            raise UserError(f"{key}: the folder {place} holds no table. Name your files with a glob: {place}/**/*.csv")
    elif glob.has_magic(path) and not os.path.exists(path):
        files = [Path(match) for match in glob.glob(path, recursive=True) if os.path.isfile(match)]
        if not files:
            raise UserError(f"{key}: no file matches {place}. Check the pattern; it starts from {os.getcwd()}.")
    else:
        return [existing_file(place, key)]
    files = [existing_file(file, key) for file in sorted(files, key=lambda file: natural(str(file)))]
    check_size(sum(file.stat().st_size for file in files), f"Reading {place}")
    return files


def _read_file(file: Path, source: TableSettings, wanted: list[str], findings: Findings) -> Sheet:
    with file.open("rb") as opened:
        magic = opened.read(5)
    if file.suffix.lower() in (".parquet", ".pq") or (magic.startswith(b"PAR1") and magic[4:] < b" "):
        return _from_parquet(file)
    return read_delimited(file, source, wanted, findings)


def _from_parquet(file: Path) -> Sheet:
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(file)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        size = sum(group.total_byte_size for group in groups) + 8 * metadata.num_rows * metadata.num_columns
        check_size(size, f"Reading {file}, once expanded,")
        schema = metadata.schema.to_arrow_schema()
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        # One long text that is repeated takes no room until it is decoded, so it stays encoded until it is measured.
        table = parquet.ParquetFile(file, read_dictionary=flat).read(flat, use_threads=False)
        table.validate(full=True)
        size += sum(_decoded_size(chunk) for column in table.columns for chunk in column.chunks)
        check_size(size, f"Reading {file}, once expanded,")
        titles, cells = [], []
        for title, column in zip(table.column_names, table.columns, strict=True):
            index = title.startswith("__index_level_")  # what pandas calls an index that has no name
            if not index or pa.types.is_temporal(column.type):
                titles.append("index" if index else title)
                cells.append(_plain(column))
        for field in schema:
            if field.name not in flat:
                titles.append(field.name)
                cells.append(pa.chunked_array([pa.nulls(len(table), pa.list_(pa.null()))]))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{file} is not a Parquet file, or is damaged: {quoted(error)}. Write it again.") from None
    return Sheet.of(str(file), titles, cells, np.arange(1, len(table) + 1), None)


def _decoded_size(chunk: pa.Array) -> int:
    if not pa.types.is_dictionary(chunk.type) or chunk.type.value_type not in (pa.string(), pa.binary()):
        return 0
    return pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0


def _from_frame(frame: DataFrame, name: str) -> Sheet:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"data=table reads a path or a DataFrame, not a {type(frame).__name__}.")
    series = [("" if isinstance(frame.columns, pd.RangeIndex) else str(title), one) for title, one in frame.items()]
    for level, title in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if (title is not None or isinstance(values, pd.DatetimeIndex)) and title not in frame.columns:
            series.append(("index" if title is None else str(title), values.to_series()))
    cells = []
    for _, one in series:
        try:
            column = pa.array(one.astype(str).where(one.notna()) if isinstance(one.dtype, pd.PeriodDtype) else one)
        except (pa.ArrowException, OverflowError):  # numbers among text
            column = pa.array(one.astype(str).where(one.notna()))
        cells.append(_plain(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])))
    return Sheet.of(name, [title for title, _ in series], cells, np.arange(1, len(frame) + 1), None)


def _plain(cells: Cells) -> Cells:
    """With one type for all the ways of holding text."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    return cells.cast(pa.string()) if cells.type in (pa.large_string(), pa.string_view(), pa.null()) else cells


def _joined(name: str, sheets: list[Sheet], findings: Findings) -> Sheet:
    """One file after another, their columns matched by name."""
    first = sheets[0]
    titles = list(first.columns)
    for sheet in sheets[1:]:
        if sheet.has_header != first.has_header or not (first.has_header or len(sheet.columns) == len(titles)):
            raise UserError(
                f"{sheet.name} has the columns {listing(list(sheet.columns))}, and {first.name} has "
                f"{listing(titles)}. Give every file the same columns, or choose the files with a glob."
            )
        if extra := set(sheet.columns) - {sheet.lookup(title) for title in titles}:
            titles += [title for title in sheet.columns if title in extra]
    columns = {}
    for title in titles:
        found = [(sheet, sheet.lookup(title)) for sheet in sheets]
        types = {sheet.columns[own].type for sheet, own in found if own}
        kind = types.pop() if len(types) == 1 else pa.string()
        chunks = []
        for sheet, own in found:
            if own is None:
                chunks.append(pa.nulls(len(sheet), kind))
            else:
                chunks += (sheet.text(own) if kind == pa.string() else sheet.columns[own]).chunks
        columns[title] = pa.chunked_array(chunks, kind)
        if lacking := [sheet.name for sheet, own in found if own is None]:
            findings.warnings.append(
                f"The column {quoted(title)} is absent from {listing(lacking, 3)}: it is empty there."
            )
    starts = np.cumsum([0, *map(len, sheets[:-1])])
    lines = np.concatenate([sheet.lines for sheet in sheets])
    return Sheet(name, columns, first.unnamed, lines, [sheet.name for sheet in sheets], starts, first.separator)
