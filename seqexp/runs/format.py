"""The names and the version of what a run stores. docs/formats.md describes the files."""

from dataclasses import dataclass, field
from typing import Any

FORMAT = 1
CONFIG, MANIFEST = "config.yaml", "run.json"
BEST, LAST = "weights/best.npz", "weights/last.npz"
CHECKPOINTS = "checkpoints"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What a run knows beside its config."""

    format: int = FORMAT
    encoding: dict[str, Any]
    choices: dict[str, str]
    checksums: dict[str, str]
    """Of each split of the data."""
    code_folders: list[str] = field(default_factory=list)
    """Where the user's own modules were found."""
