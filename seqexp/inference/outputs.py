"""Where the users of a run may write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from seqexp.base.messages import log
from seqexp.base.overwriting import Place, places_in, refuse_overwriting
from seqexp.config.defaults import flatten
from seqexp.errors import UserError
from seqexp.runs.saved import Saved

_BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet")


def check_outputs(outputs: Iterable[Path], saved: Saved, *new_data: Place | None) -> None:
    """Refuse to write over `new_data`, or over the run's data, code, stored files or store."""
    code = [module.get("path") for module in saved.manifest.code.values()]
    store = [saved.run.folder, saved.run.client.file]
    refuse_overwriting(outputs, [*new_data, *places_in(flatten(saved.config.values)), *code, *store])


def csv_path(output: str | None, default: Path) -> Path:
    """Where the key `output` says to write."""
    path = Path(os.path.abspath(os.path.expanduser(output))) if output else default
    if os.path.isdir(path):
        raise UserError(f"output={output} is a folder. Name a file, as in output={os.path.join(path, default.name)}.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise UserError(f"output={output} is not an ordinary file. Name one.")
    if path.suffix.lower() in _BINARY_SUFFIXES:
        raise UserError(
            f"output={output} names a format that seqexp does not write. "
            f"It writes CSV, which spreadsheets open too: set output={os.path.splitext(output or path)[0]}.csv."
        )
    if path.suffix.lower() not in ("", ".csv", ".txt"):
        log.warning(f"output={output} is written as CSV, whatever its name. Other programs expect the ending .csv.")
    return path
