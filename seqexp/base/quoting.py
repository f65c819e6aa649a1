"""A user's own text in a message: to be read, or to be pasted into a command."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable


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
        return f"data.{key}=" + shlex.quote("[" + ",".join(map(_for_hydra, dict.fromkeys(value))) + "]")
    plain = re.fullmatch(r"-?[1-9]\d{0,14}(\.\d*[1-9])?|(?!(?i:null|true|false|inf|nan)$)[A-Za-z]\w*", value, re.ASCII)
    return f"data.{key}=" + (value if plain else shlex.quote(_for_hydra(value)))


def _for_hydra(text: str) -> str:
    """A backslash is special only before a quotation mark, and to OmegaConf before ${."""
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return '"' + re.sub(r'(\\*)("|$)', lambda found: 2 * found[1] + (found[2] and '\\"'), text) + '"'
