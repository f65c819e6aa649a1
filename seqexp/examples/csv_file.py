"""Write an example's table from its command."""

from __future__ import annotations

from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame


def write_table(table: DataFrame, path: Path, parser: ArgumentParser) -> None:
    """Never replace other data. The same command may be typed twice, for several pages of the manual begin with it."""
    content = table.to_csv(index=False).encode()
    try:
        if not (path.is_file() and path.read_bytes() == content):
            with path.open("xb") as file:
                file.write(content)
    except OSError as error:
        parser.error(f"cannot write {path}: {error.strerror or error}. Name a new file.")
    print(f"Wrote {len(table):,} rows to {path}.")
