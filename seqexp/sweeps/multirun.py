"""A command with -m, as Hydra read it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqexp.config import Config
from seqexp.sweeps.space import SearchSettings, Space


@dataclass(frozen=True, kw_only=True)
class Multirun:
    name: str | None
    space: Space
    search: SearchSettings
    launcher: dict[str, Any]
    """Hydra's `hydra.launcher`."""
    compose: Callable[[Sequence[str]], Config]
    """The config of a single run with these overrides."""
    code_folders: tuple[str, ...]
    output: Path
