"""A user's own text in a message: to be read, or to be pasted into a command."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable

from seqexp.base.environment_text import EnvironmentText


def quoted(text: object) -> str:
    """A user's text in a message: short, and with no character that a terminal would obey."""
    whole = str(text)
    return json.dumps(whole if len(whole) <= 60 else whole[:57] + "...", ensure_ascii=False)


def listing(names: list[str], most: int = 10) -> str:
    """The first names, quoted, for a message."""
    return ", ".join(map(quoted, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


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
    escaped = re.sub(rf"(\\*)({mark}|\Z)", lambda at: 2 * at[1] + (at[2] and f"\\{mark}"), uninterpolated(text))
    return mark + escaped + mark
