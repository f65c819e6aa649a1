"""One point of a sweep, with its whole config."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seqexp.config.run_config import LATER_KEYS, Config, flatten
from seqexp.sweeps.space import Point, bare

WITHOUT_EFFECT = ("tracking", "trainer.checkpoint_steps", "trainer.checkpoint_minutes")
"""The keys and sections that change nothing in what a run learns."""


@dataclass(frozen=True)
class Trial:
    point: Point
    overrides: tuple[str, ...]
    """With these, `train` runs it alone."""
    config: Config

    @cached_property
    def key(self) -> str:
        """The same for the same config, however it was spelled: so a grid that gains an axis still knows its trials."""
        values = {
            key: int(value) if isinstance(value, float) and value.is_integer() else value
            for key, value in flatten(self.config.to_store()).items()
            if not key.startswith(WITHOUT_EFFECT) and (key, value) not in LATER_KEYS.items()
        }
        return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:20]

    @property
    def settings(self) -> dict[str, Any]:
        """What varies, as values."""
        return {name: self._value(name) for name in map(bare, self.point)}

    @property
    def name(self) -> str:
        return describe(self.settings) or self.config.run_name

    def _value(self, name: str) -> Any:
        if name in self.config.choices:
            return self.config.choices[name]
        node: Any = self.config.values
        for part in name.split("."):
            node = node.get(part) if isinstance(node, dict) else None
        return node


def describe(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={spell(value)}" for key, value in settings.items())


def spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
