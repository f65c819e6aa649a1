"""Config keys and their values, as a person types and reads them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any


def bare_key(key: str) -> str:
    """An override's key without Hydra's + or ~."""
    return key.lstrip("+~")


def key_list(keys: Sequence[str] | str | None) -> tuple[str, ...]:
    """Config keys that were given as a list, or as one string."""
    if isinstance(keys, str):
        keys = keys.replace(",", " ").split()
    return tuple(bare_key(key) for key in keys or ())


def format_value(value: Any) -> str:
    """A value as a person would type it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def format_settings(settings: Mapping[str, Any]) -> str:
    """Settings as a line of key=value."""
    return " ".join(f"{key}={format_value(value)}" for key, value in settings.items())
