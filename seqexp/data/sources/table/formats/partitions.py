"""One table that is spread over folders such as `site=a/`, as Spark, Hive and `to_parquet(partition_cols=)` write."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from seqexp.data.sources.files import check_size, existing_file
from seqexp.data.sources.table.sheet import Sheet, natural

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read(place: Any, suffixes: set[str], read_file: Callable[[Path], Sheet]) -> list[Sheet]:
    """Each part, with its folders' keys as columns of text. None, unless all the tables in `place` are such parts."""
    root = Path(os.path.expanduser(place or ""))
    if not place or not os.path.isdir(root) or any(_is_table(file, suffixes) for file in root.iterdir()):
        return []
    found = [file for file in root.glob("*=*/**/*") if _is_table(file, suffixes) or _is_bare_part(file)]
    files = [file for file in found if not any(part.startswith((".", "_")) for part in file.relative_to(root).parts)]
    check_size(sum(file.stat().st_size for file in files), f"Reading {place}")
    sheets = []
    for file in sorted(filter(_has_rows, files), key=lambda file: natural(str(file))):
        sheet = read_file(existing_file(file))
        pairs = [map(unquote, folder.split("=", 1)) for folder in file.parent.relative_to(root).parts if "=" in folder]
        keys = {key: pa.scalar(None if value == _NO_VALUE else value, pa.string()) for key, value in pairs}
        added = {key: pa.chunked_array([pa.repeat(value, len(sheet))]) for key, value in keys.items()}
        sheets.append(replace(sheet, columns=sheet.columns | added | sheet.columns))
    return sheets


def as_one(sheet: Sheet) -> Sheet:
    """The joined parts as one file, for how a table was cut into files says nothing of its sequences."""
    return replace(
        sheet, lines=np.arange(1, len(sheet) + 1), files=[sheet.name], starts=np.zeros(1, int), separator=None
    )


def _is_table(file: Path, suffixes: set[str]) -> bool:
    hidden = file.name.startswith((".", "~$"))
    return not hidden and file.is_file() and Path(file.name.lower().removesuffix(".gz")).suffix in suffixes


def _is_bare_part(file: Path) -> bool:
    """Hive and Athena give their files no suffix."""
    return file.is_file() and not file.suffix


def _has_rows(file: Path) -> bool:
    from pyarrow import parquet

    try:
        return bool(parquet.read_metadata(file).num_rows)
    except (pa.ArrowException, OSError, ValueError):  # text, or a fault that reading will name
        return bool(file.stat().st_size)
