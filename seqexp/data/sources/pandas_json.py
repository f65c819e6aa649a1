"""A table as pandas' `to_json` writes it by default: one object, with an inner object for each column."""

from __future__ import annotations

from typing import Any

AS_LINES = 'From pandas, save it with to_json(path, orient="records", lines=True).'
_FEW_KEYS = 20
"""Inner objects with no more named keys than this may be the parts of one record."""


def table_rows(value: Any) -> list[dict[str, Any]] | None:
    """The rows, if a file's only JSON value holds a table by its columns, or by its index. Otherwise None."""
    if not (isinstance(value, dict) and value and all(isinstance(inner, dict) for inner in value.values())):
        return None
    keys = next(iter(value.values())).keys()
    if not keys or any(inner.keys() != keys for inner in value.values()):
        return None
    is_numbered, inner_is_numbered = (all(map(str.isdecimal, names)) for names in (value, keys))
    if is_numbered and not inner_is_numbered:
        return list(value.values())
    if inner_is_numbered or len(keys) > max(_FEW_KEYS, len(value)):
        return [{title: column[key] for title, column in value.items()} for key in keys]
    return None
