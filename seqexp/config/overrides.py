"""Make overrides fit for Hydra's grammar, which would refuse or change many a path, name and prompt."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from seqexp.base.passwords import stash_password

_AS_TYPED = re.compile(
    r"run|resume|init_from|input|output|prompt|sweep|metric|hydra\.(run|sweep)\.dir"
    r"|tracking\.(uri|experiment|name|sweep)"
    r"|data\.(train|valid|test|(valid_|test_)?labels|time_format|separator|decimal|encoding|interval|max_gap)"
)
_LISTS = re.compile(r"runs|data\.(id|time|features|target|missing)")
"""These take one text as typed, or several as [a,b]."""
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_ITEM = re.compile(rf"\s*({_QUOTED.pattern}|\[[^\]]*\]|[^,]*)\s*(?:,|$)", re.DOTALL)
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle)\(.*\)")
_KEY_OF_GROUP = re.compile(r"(data|task|batching|carry|cell|optim)\.[^=]+=")


def for_hydra(overrides: Iterable[str], sweeping: bool = False) -> list[str]:
    """A command's overrides, as Hydra must get them."""
    protected = [protect(override, sweeping) for override in overrides]
    if sweeping or not any(override.startswith("resume='") for override in protected):
        return protected
    # The stored run has chosen the groups. Hydra knows only their defaults, which lack keys such as data.labels.
    return [f"++{override}" if _KEY_OF_GROUP.match(override) else override for override in protected]


def protect(override: str, sweeping: bool = False) -> str:
    """`key=value`, with the value quoted if the key's values are text. When `sweeping`, commas still part them."""
    key, equals, value = override.partition("=")
    name = key.lstrip("+~")
    if not equals or not (_AS_TYPED.fullmatch(name) or _LISTS.fullmatch(name)):
        return override
    if name == "tracking.uri":  # Hydra prints its overrides
        value = stash_password(value)
    if name.startswith("hydra.") and "${" in value:
        return override
    single = name in ("data.separator", "data.decimal") and len(value) == 1
    if sweeping and _SWEEP_FUNCTION.fullmatch(value):
        return override
    parts = _items(value) if sweeping and not single and not name.startswith(("hydra.", "tracking.uri")) else [value]
    return f"{key}={','.join(_value(part, name) for part in parts)}"


def as_typed(override: str) -> str:
    """Without the quotes that `protect` would add again, for a command that people read."""
    plain = re.sub(r"^([^=]*=)'([^'\\,]*)'$", r"\1\2", override)
    return plain if protect(plain) == override else override


def retyped(overrides: Iterable[str], code_folders: Sequence[str]) -> tuple[str, ...]:
    """The arguments with which a person would run this again."""
    return (*(f"--config-dir={folder}" for folder in code_folders[1:]), *map(as_typed, overrides))


def _value(text: str, name: str) -> str:
    if _LISTS.fullmatch(name) and text.startswith("[") and text.endswith("]"):
        return f"[{','.join(map(_quote, _items(text[1:-1]) if text[1:-1].strip() else []))}]"
    return text if text == "null" and name != "prompt" else _quote(text)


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
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # no interpolation
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + ("\\'" if found[2] else ""), text) + "'"
