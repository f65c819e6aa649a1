"""What a command is given, and the `result.json` that it leaves."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqexp.base import atomic


@dataclass(frozen=True)
class Invocation:
    """A composed config, as plain values."""

    values: dict[str, Any]
    choices: dict[str, str]
    """The option of each config group."""
    overrides: tuple[str, ...]
    """As Hydra got them."""
    code_folders: tuple[str, ...]
    output: Path | None = None
    """Hydra's output folder."""
    primary: tuple[str, ...] = ()
    """The flags that chose another config than ours: --config-path and --config-name."""

    def write_result(self, result: dict[str, Any]) -> None:
        """Write `result.json` into the command's output folder."""
        assert self.output
        write_result(self.output, result)


def write_result(folder: Path, result: dict[str, Any]) -> None:
    """Write a command's `result.json` into `folder`."""
    atomic.write_text(folder / "result.json", json.dumps(_finite(result), indent=2) + "\n")


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
