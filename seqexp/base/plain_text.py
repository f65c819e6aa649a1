"""A user's text and numbers in messages and tables: to be read in a terminal, or pasted into a command."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Iterator

from seqexp.base.environment_text import EnvironmentText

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
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def metric_names(columns: tuple[str, ...]) -> list[str]:
    """Column names with only the characters that MLflow takes in a key, and still distinct."""
    names: list[str] = []
    for column in columns:
        name = re.sub(r"[^\w .-]|^\.+", "_", column)[:150] or "_"
        while name in names:
            name += "_"
        names.append(name)
    return names


def quoted(text: object) -> str:
    """A user's text in a message: short, and with no character that a terminal would obey."""
    whole = str(text)
    return json.dumps(whole if len(whole) <= 60 else whole[:57] + "...", ensure_ascii=False)


def listing(names: list[str], most: int = 10) -> str:
    """The first names, quoted, for a message."""
    return ", ".join(map(quoted, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def natural(text: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key under which 2 comes before 10."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(p.lstrip("0")), p.lstrip("0")) if at % 2 else (0, p) for at, p in enumerate(parts)], text


def override(key: str, value: str | Iterable[str]) -> str:
    """The word that sets `data.KEY` to this text or list of texts, once a shell and then Hydra have read it."""
    if not isinstance(value, str):
        return f"data.{key}=" + shlex.quote("[" + ",".join(map(hydra_text, dict.fromkeys(value))) + "]")
    plain = re.fullmatch(r"-?[1-9]\d{0,14}(\.\d*[1-9])?|(?!(?i:null|true|false|inf|nan)$)[A-Za-z]\w*", value, re.ASCII)
    return f"data.{key}=" + (value if plain else shlex.quote(hydra_text(value)))


def uninterpolated(text: str) -> str:
    """So that OmegaConf takes it as it is. A backslash is special to it only before ${."""
    if isinstance(text, EnvironmentText):  # it is written for OmegaConf already
        return str(text)
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def hydra_text(text: str, mark: str = '"') -> str:
    """As a quoted value in an override. A backslash is special to Hydra only before the quotation `mark`."""
    doubled = re.sub(rf"(\\+)(?={mark}|\Z)", r"\1\1", uninterpolated(text))
    return mark + doubled.replace(mark, f"\\{mark}") + mark
