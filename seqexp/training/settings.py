"""The `trainer` keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from seqexp.base.bounds import Count, Positive


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    epochs: Count = 10
    max_steps: Count | None = None
    validate_steps: Count | None = None
    patience: Count | None = None
    checkpoint_steps: Count | None = None
    checkpoint_minutes: Positive = 5.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    eval_lanes: Count = 1
