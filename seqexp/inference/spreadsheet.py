"""Write CSV files in which a user's text stays text when a spreadsheet opens them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqexp.base import atomic
from seqexp.errors import UserError

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def as_text(cell: Any) -> Any:
    """With a leading ' if a spreadsheet would take it for a formula. A signed number is none."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def write_csv(path: Path, frames: Iterable[DataFrame]) -> int:
    """The frames one below another. The file appears whole or not at all. Returns its rows."""
    rows = 0
    with atomic.writing(path, UserError) as file:
        for number, frame in enumerate(frames):
            file.write(csv_bytes(frame, header=not number))
            rows += len(frame)
    return rows


def csv_bytes(frame: DataFrame, header: bool = True) -> bytes:
    """One frame's lines. With \\r\\n for a line end, a cell that holds either character is quoted."""
    text = _guarded(frame).to_csv(header=header, index=False, lineterminator="\r\n")
    return text.encode(errors="backslashreplace")


def _guarded(frame: DataFrame) -> DataFrame:
    guarded = frame.rename(columns=as_text)
    for name, column in list(guarded.items()):
        if column.dtype.kind == "O" and any(as_text(cell) is not cell for cell in column.unique()):
            guarded[name] = column.map(as_text)
    return guarded
