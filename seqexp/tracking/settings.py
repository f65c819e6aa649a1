"""The `tracking` keys."""

from __future__ import annotations

from dataclasses import dataclass

from seqexp.base.bounds import Positive


@dataclass(frozen=True, kw_only=True)
class TrackingSettings:
    """Where and under which names runs are logged."""

    uri: str | None = None
    experiment: str = "seqexp"
    artifacts: str | None = None
    """Where a new experiment keeps its runs' files."""
    name: str | None = None
    sweep: str | None = None
    figures: bool = True
    outage_seconds: Positive = 120.0
