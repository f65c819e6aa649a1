"""Where a run stands. With the arrays of its checkpoint, this is all that the next step depends on."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from seqexp.training.metrics import Metrics, Totals


@dataclass
class Progress:
    """The loop's counters and sums."""

    step: int = 0
    targets: int = 0
    """The scored targets of all steps."""
    epoch: int = 0
    """Finished epochs."""
    windows: int = 0
    """Finished windows of this epoch."""
    digest: int = 0
    """A running checksum of those windows, by which a replay knows that it got the same data."""
    restarts: int = 0
    """How often `replay=false` has left a generator's pass for a new one, which has the next epoch's seed."""
    total_steps: int | None = None
    """The schedule's length, fixed at the first start."""
    total_targets: int | None = None
    """The same under a budget in targets, where it stands in the place of `total_steps`."""

    stages: list[int] = field(default_factory=list)
    """Under `trainer.validations`, the steps after which they come, fixed at the first start."""

    epoch_totals: Totals = field(default_factory=Totals)
    last_epoch: Metrics = field(default_factory=dict)
    point_totals: Totals = field(default_factory=Totals)
    """Since the curves' last point."""
    rate: float = 0.0
    """The last step's learning rate."""

    validated_step: int = 0
    best: Metrics = field(default_factory=dict)
    best_step: int = 0
    stale: int = 0
    """Validations since the best one."""
    plateaus: int = 0
    """How often `optim.schedule=plateau` has lowered the learning rate."""

    seconds: float = 0.0
    timed_targets: int = 0

    def to_json(self) -> dict[str, Any]:
        """As a checkpoint holds it."""
        return json.loads(json.dumps(asdict(self), default=lambda array: array.tolist()))

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Progress:
        """Read what `to_json` gave."""
        totals: dict[str, Any] = {name: Totals(**record[name]) for name in ("epoch_totals", "point_totals")}
        return cls(**record | totals)
