"""One point of a sweep, with its whole config."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from seqexp.base.environment_text import revealed
from seqexp.config.identity import digest
from seqexp.config.run_config import Config
from seqexp.config.settings import bare_key, format_settings
from seqexp.sweeps.space import Point


@dataclass(frozen=True)
class Trial:
    """One run that a sweep asks for."""

    point: Point
    overrides: tuple[str, ...]
    """With these, `train` runs it alone."""
    config: Config
    composed: bytes = field(default=b"", repr=False)
    """The config as Hydra composed it, for its callbacks. Pickled, it takes a fraction of the memory."""

    @cached_property
    def key(self) -> str:
        """The same for the same config and code, however spelled: so a grid that gains an axis knows its trials."""
        return digest(revealed(self.config.to_store()) | {"code": self.config.code.digest})

    @property
    def settings(self) -> dict[str, Any]:
        """What varies, as values."""
        return {name: self._value(name) for name in map(bare_key, self.point)}

    @property
    def name(self) -> str:
        """The name of its run, as in cell=gru seed=1."""
        return format_settings(self.settings) or self.config.run_name

    def _value(self, name: str) -> Any:
        if name in self.config.choices:
            return self.config.choices[name]
        node: Any = self.config.values
        for part in name.split("."):
            node = node.get(part) if isinstance(node, dict) else None
        return node
