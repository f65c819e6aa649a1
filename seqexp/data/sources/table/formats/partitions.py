"""One table that is spread over files, as Spark, Hive, Dask, Delta Lake and `to_parquet(partition_cols=)` write."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from seqexp.base.plain_text import natural, quoted
from seqexp.data.sources.files import existing_file
from seqexp.data.sources.table.sheet import Sheet
from seqexp.errors import UserError

Parts = dict[Path, dict[str, str | None]]
"""Each file of a table, with the columns that hold one value for all its rows."""
DELTA_LOG = "_delta_log"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_PART = re.compile(r"part-\d{5}.*|(part[-.]|data_)\d+.*\.parquet")  # a person may well call a file part-1.csv


def in_folder(root: Path, is_table: Callable[[Path], bool]) -> Parts:
    """The parts of the table in `root`. None, unless it is a Delta table, or all its tables are such parts."""
    if (root / DELTA_LOG).is_dir():
        return _delta_parts(root)
    if tables := [file for file in root.iterdir() if is_table(file)]:
        return {file: {} for file in tables} if (root / "_SUCCESS").exists() else among(tables)
    parts: Parts = {}
    for file in root.glob("*=*/**/*"):
        folders = file.relative_to(root).parts
        is_bare = file.is_file() and not file.suffix  # Hive and Athena give their files no suffix
        if (is_table(file) or is_bare) and not any(name.startswith((".", "_")) for name in folders):
            pairs = [map(unquote, folder.split("=", 1)) for folder in folders[:-1] if "=" in folder]
            parts[file] = {key: None if value == _NO_VALUE else value for key, value in pairs}
    return parts


def among(files: list[Path]) -> Parts:
    """The `files`, if they lie in one folder and are named as the parts of one table."""
    folders = {file.parent for file in files}
    for folder in folders:
        if (folder / DELTA_LOG).is_dir():
            raise UserError(
                f"{folder} is a Delta table, and may hold files that it has removed. Name the folder alone."
            )
    are_parts = len(folders) == 1 and all(_PART.fullmatch(file.name) for file in files)
    return {file: {} for file in files if are_parts}


def read(parts: Parts, read_file: Callable[[Path], list[Sheet]]) -> list[Sheet]:
    """Each part that has rows, with its partition's keys as columns of text."""
    largest = max(parts, key=lambda file: file.stat().st_size)
    with largest.open("rb") as opened:
        header = opened.readline(1 << 20)
    sheets = []
    for file in sorted(parts, key=lambda file: natural(str(file))):
        for sheet in read_file(existing_file(file)) if file == largest or _has_rows(file, header) else []:
            keys = {key: pa.scalar(value, pa.string()) for key, value in parts[file].items()}
            added = {key: pa.chunked_array([pa.repeat(value, len(sheet))]) for key, value in keys.items()}
            sheets.append(replace(sheet, columns=sheet.columns | added | sheet.columns))
    return sheets


def as_one(sheet: Sheet) -> Sheet:
    """The joined parts as one file, for how a table was cut into files says nothing of its sequences."""
    return replace(
        sheet, lines=np.arange(1, len(sheet) + 1), files=[sheet.name], starts=np.zeros(1, int), separator=None
    )


def _has_rows(file: Path, header: bytes) -> bool:
    try:
        return bool(parquet.read_metadata(file).num_rows)
    except (pa.ArrowException, OSError, ValueError):  # text, or a fault that reading will name
        with file.open("rb") as opened:
            text = opened.read(len(header) + 1)
        return bool(text) and (text != header or bool(re.search(rb"(^|[,;\t])-?\d", header)))


def _delta_parts(root: Path) -> Parts:
    """The files that the table's log has added and not removed, from its last checkpoint on."""
    cure = "Write its rows to plain Parquet, and name that."
    log = root / DELTA_LOG
    added = {}
    try:
        checkpoint = max(log.glob("[0-9]*.checkpoint.parquet"), default=None)
        first = int(checkpoint.name[:20]) + 1 if checkpoint else 0
        commits = sorted(file for file in log.glob("*.json") if file.stem.isdecimal() and int(file.stem) >= first)
        if [int(file.stem) for file in commits] != list(range(first, first + len(commits))):
            raise UserError(f"{log} lacks some of the table's versions. {cure}")
        actions = parquet.read_table(checkpoint).to_pylist() if checkpoint else []
        actions = [action | {"remove": None} for action in actions]  # a checkpoint adds only what is there
        for commit in commits:
            listed = [json.loads(line) for line in commit.read_bytes().splitlines() if line.strip()]
            actions += sorted(listed, key=lambda action: "add" in action)  # a commit may put a file back
        settings = {}
        for action in actions:
            if action.get("add"):
                added[action["add"]["path"]] = action["add"]
            elif action.get("remove"):
                added.pop(action["remove"]["path"], None)
            elif action.get("metaData"):
                settings = dict(action["metaData"].get("configuration") or {})
        parts = {root / unquote(path): dict(add.get("partitionValues") or {}) for path, add in added.items()}
    except UserError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{log} cannot be read: {quoted(error)}. {cure}") from None
    is_mapped = settings.get("delta.columnMapping.mode", "none") != "none"
    if is_mapped or any(add.get("deletionVector") for add in added.values()):
        raise UserError(f"{root} is a Delta table with deletion vectors or mapped columns, which are not read. {cure}")
    for file in parts:
        if not file.resolve().is_relative_to(root.resolve()) or not file.is_file():
            raise UserError(f"{log} names the file {quoted(file.name)}, which is not in {root}. {cure}")
    if not parts:
        raise UserError(f"{root} is a Delta table with no rows. Name a table that has some.")
    return parts
