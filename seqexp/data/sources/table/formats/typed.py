"""Tables whose columns come with types: DataFrames and Parquet."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from seqexp.base.plain_text import quoted
from seqexp.data.sources.files import check_size
from seqexp.data.sources.table.sheet import Cells, Sheet, full_names
from seqexp.errors import UserError

_TEXTS = (pa.string(), pa.binary())


def read_frame(frame: Any, sheet: Sheet) -> Sheet:
    """The blank `sheet`, filled from a DataFrame. Its index is a column if it has a name or holds dates."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"data=table reads a path or a DataFrame, not a {type(frame).__name__}.")
    titles = ["" if isinstance(frame.columns, pd.RangeIndex) else str(title) for title in frame.columns]
    header = [list(map(str, frame.columns.get_level_values(at))) for at in range(frame.columns.nlevels)]
    full = full_names(header[0], header) if header[1:] else titles
    series = [column for _, column in frame.items()]
    for level, title in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if (title is not None or isinstance(values, pd.DatetimeIndex | pd.PeriodIndex)) and title not in frame.columns:
            titles, full = ([*names, "index" if title is None else str(title)] for names in (titles, full))
            series.append(values.to_series())
    cells = []
    for column in series:
        try:
            cells.append(pa.array(column.dt.start_time if isinstance(column.dtype, pd.PeriodDtype) else column))
        except (pa.ArrowException, OverflowError):  # numbers among text
            cells.append(pa.array(column.astype(str).where(column.notna())))
    return sheet.holding(titles, full, [_plain(pa.table([column], [""])[0]) for column in cells])


def read_parquet(file: Path, sheet: Sheet) -> Sheet:
    """The blank `sheet`, filled from a Parquet file, once it is known to fit in memory."""
    try:
        metadata = parquet.read_metadata(file)
        size = sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
        size += 8 * metadata.num_rows * metadata.num_columns
        check_size(size, f"Reading {file}, once expanded,")
        schema = metadata.schema.to_arrow_schema()
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        # One long text that is repeated takes no room until it is decoded, so it stays encoded until it is measured.
        table = parquet.ParquetFile(file, read_dictionary=flat).read(flat, use_threads=False)
        table.validate(full=True)
        texts = [c for column in table.columns for c in column.chunks if getattr(c.type, "value_type", 0) in _TEXTS]
        size += sum(pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0 for chunk in texts)
        check_size(size, f"Reading {file}, once expanded,")
        described = table.schema.pandas_metadata or {}
        kinds = {column["field_name"]: column["numpy_type"] for column in described.get("columns", [])}
        read = [
            (t, _plain(column, kinds.get(t, ""))) for t, column in zip(table.column_names, table.columns, strict=True)
        ]
        counters = [index for index in described.get("index_columns", []) if isinstance(index, dict)]
        for counter in counters:  # pandas stores a RangeIndex as its three numbers
            counts = range(counter["start"], counter["stop"], counter["step"])
            if counter["name"] not in (None, *schema.names) and len(counts) == len(table):
                read.append(
                    (str(counter["name"]), pa.chunked_array([np.arange(counts.start, counts.stop, counts.step)]))
                )
    except UserError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        raise UserError(f"{file} is not a Parquet file, or is damaged: {quoted(error)}. Write it again.") from None
    index = "__index_level_"  # what pandas calls an index that has no name
    read = [(t, column) for t, column in read if not t.startswith(index) or pa.types.is_temporal(column.type)]
    nested = pa.chunked_array([pa.nulls(len(table), pa.list_(pa.null()))])
    read += [(title, nested) for title in schema.names if title not in flat]
    titles = ["index" if title.startswith(index) else title for title, _ in read]
    return sheet.holding(titles, titles, [cells for _, cells in read])


def _plain(cells: Cells, pandas_type: str = "") -> Cells:
    """With one type for all the ways of holding text, and with pandas' periods as the times at which they begin."""
    if pandas_type.startswith("period["):
        ordinals = cells.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
        return pa.chunked_array([pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=pandas_type[7:-1]).start_time)])
    cells = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
    return cells.cast(pa.string()) if cells.type in (pa.large_string(), pa.string_view(), pa.null()) else cells
