"""The `trainer` keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from seqexp.base.bounds import LIMIT, NO_EFFECT, Count, Positive


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    epochs: Annotated[Count, LIMIT] = 10
    max_steps: Annotated[Count | None, LIMIT] = None
    max_targets: Annotated[Count | None, LIMIT] = None
    accumulate: Count = 1
    validate_steps: Count | None = None
    validations: Count | None = None
    patience: Count | None = None
    checkpoint_steps: Annotated[Count | None, NO_EFFECT] = None
    checkpoint_minutes: Annotated[Positive, NO_EFFECT] = 5.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    scan: Annotated[Literal["auto", "native", "xla"], NO_EFFECT] = "auto"
    eval_lanes: Count = 1
    objective: str | None = None
    refit: bool = False
