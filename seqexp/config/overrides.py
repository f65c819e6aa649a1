"""Make overrides fit for Hydra's grammar, which would refuse or change many a path, name and prompt."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, get_origin

from seqexp.base.passwords import stash_password
from seqexp.base.plain_text import hydra_text
from seqexp.config.run_config import GROUPS
from seqexp.config.text_keys import TextKeys

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_ITEM = re.compile(rf"\s*({_QUOTED.pattern}|\[[^\]]*\]|[^,]*)\s*(?:,|$)", re.DOTALL)
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle)\(.*\)")


def for_hydra(overrides: Iterable[str], keys: TextKeys, sweeping: bool = False) -> list[str]:
    """A command's overrides, as Hydra must get them."""
    protected = [protect(override, keys, sweeping) for override in overrides]
    # A stored run has chosen the groups. Hydra knows only their defaults, which lack keys such as data.labels.
    stored = any(override.startswith(("resume='", "rerun='")) for override in protected)

    def may_be_new(key: str) -> bool:
        if key.startswith("cells."):  # Hydra loads those options only once it has read model.cells
            return True
        return "." in key and key.partition(".")[0] in GROUPS and (stored or keys.is_unlisted_field(key))

    return [f"++{override}" if may_be_new(override.partition("=")[0]) else override for override in protected]


def protect(override: str, keys: TextKeys, sweeping: bool = False) -> str:
    """`key=value`, with the value quoted if the key's values are text. When `sweeping`, commas still part them."""
    key, equals, value = override.partition("=")
    name = key.lstrip("+~")
    types = keys.types(name) if equals else []
    if not types:
        return override
    if name == "tracking.uri":  # Hydra prints its overrides
        value = stash_password(value)
    if (name.startswith("hydra.") and "${" in value) or (sweeping and _SWEEP_FUNCTION.fullmatch(value)):
        return override
    several = sweeping and len(value) > 1 and not name.startswith(("hydra.", "tracking.uri"))
    return f"{key}={','.join(_value(part, types) for part in (_items(value) if several else [value]))}"


def retyped(overrides: Iterable[str], code_folders: Sequence[str]) -> tuple[str, ...]:
    """The arguments with which a person would train this again: without the quotes that `protect` adds itself."""
    keys = TextKeys(config_dirs=code_folders[1:])
    arguments = [f"--config-dir={folder}" for folder in code_folders[1:]]
    for override in overrides:
        plain = re.sub(r"^([^=]*=)'([^'\\,]*)'$", r"\1\2", override)
        arguments.append(plain if plain == override or protect(plain, keys) == override else override)
    return tuple(arguments)


def _value(text: str, types: list[Any]) -> str:
    if any(get_origin(kind) is list for kind in types) and text.startswith("[") and text.endswith("]"):
        return f"[{','.join(map(_quote, _items(text[1:-1]) if text[1:-1].strip() else []))}]"
    return text if text == "null" and type(None) in types else _quote(text)


def _items(text: str) -> list[str]:
    items: list[str] = []
    at = 0
    while at < len(text) or not items:
        found = _ITEM.match(text, at)
        assert found  # its last alternative matches anything
        items.append(found[1].strip())
        at = found.end()
    return items


def _quote(text: str) -> str:
    """Unless the user has quoted it for Hydra already."""
    return text if _QUOTED.fullmatch(text) else _literal(text)


def _literal(text: str) -> str:
    if text == "???":  # OmegaConf's mark for a missing value, unless an interpolation gives it
        return """'???${oc.select:_nothing_,""}'"""
    return hydra_text(text, "'")
