"""Which keys define a run: for a sweep that knows its trials, for `compare`'s groups, and for resuming.

A key's role is marked on its field (`NO_EFFECT`, `LIMIT`).
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from seqexp.base.bounds import LIMIT, NO_EFFECT
from seqexp.config.components import annotations_of
from seqexp.config.defaults import flatten
from seqexp.config.run_config import SETTINGS, RunKeys

_MARKS = {
    prefix + name: getattr(hint, "__metadata__", ())
    for prefix, kind in {"": RunKeys, **{f"{section}.": kind for section, kind in SETTINGS.items()}}.items()
    for name, hint in annotations_of(kind).items()
}
RESUMABLE = [key for key, marks in _MARKS.items() if "." in key and (LIMIT in marks or NO_EFFECT in marks)]
"""The keys of sections that a resumed run may change."""


def has_effect(key: str) -> bool:
    """Whether the dotted `key` bears on what a run learns."""
    return key.partition(".")[0] != "tracking" and NO_EFFECT not in _MARKS.get(key, ())


def digest(values: Mapping[str, Any]) -> str:
    """The same for configs that agree in every key that has an effect. No default has a say in it."""
    effective = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in flatten(values).items()
        if has_effect(key)
    }
    return hashlib.sha256(json.dumps(effective, sort_keys=True, default=str).encode()).hexdigest()[:32]


def comparable(parameters: Mapping[str, Any]) -> dict[str, str]:
    """A run's MLflow parameters that have an effect, with whole numbers spelled one way."""
    return {key: re.sub(r"^(-?\d+)\.0$", r"\1", str(value)) for key, value in parameters.items() if has_effect(key)}
