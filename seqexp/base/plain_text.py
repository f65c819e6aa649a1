"""Names from a user's files, and tables of them, as a terminal may show them."""

from __future__ import annotations

import re
from collections.abc import Iterator

MAX_ROWS = 40
"""Of a table or a list that describes data."""


def printable(text: str) -> str:
    """A name from a file may hold a terminal's control codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def aligned(rows: list[list[str]]) -> Iterator[str]:
    """Lines with the first column flush left, and the others flush right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])


def number(value: float) -> str:
    """Format a metric for people: five significant digits, and no exponent below a billion."""
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e9 else f"{value:,.5g}"


def counted(count: int, noun: str) -> str:
    """As in 1 step, and 1,000 steps."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def metric_names(columns: tuple[str, ...]) -> list[str]:
    """Column names with only the characters that MLflow takes in a key, and still distinct."""
    names: list[str] = []
    for column in columns:
        name = re.sub(r"[^\w .-]|^\.+", "_", column)[:150] or "_"
        while name in names:
            name += "_"
        names.append(name)
    return names
