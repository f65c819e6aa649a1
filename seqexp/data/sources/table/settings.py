"""The keys of `data=table`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from seqexp.base.bounds import Whole
from seqexp.data.source import Source

Columns = str | int | list[str | int] | None
"""Each by its name, or by its place counted from 0."""


@dataclass(frozen=True, kw_only=True)
class TableSettings(Source):
    """What the user said about a table, for every stage of the reader. docs/tables.md describes each key."""

    id: Columns = None
    time: Columns = None
    time_format: str | None = None
    features: Columns = None
    target: Columns = None
    categories: Columns = None
    missing: str | int | float | list[str | int | float] | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header: Whole | None = None
    layout: Literal["long", "wide"] | None = None
    sheet: str | int | None = None
    interval: str | int | float | None = None
    max_gap: str | int | float | None = None
    aggregate: Literal["mean", "sum", "last"] = "mean"
    split: Literal["auto", "time", "sequence"] = "auto"
    valid_steps: Whole | None = None
    test_steps: Whole | None = None
    valid_from: str | int | float | None = None
    test_from: str | int | float | None = None
    known: Columns = None
    calendar: bool = False

    @property
    def needs_dates(self) -> bool:
        """Whether the results depend on the times themselves, and not only on their order."""
        keys = self.interval, self.max_gap, self.valid_from, self.test_from
        return self.calendar or any(key is not None for key in keys)

    def placed(self, *splits: str) -> bool:
        """Whether one of these held-out splits is set by its steps or its first time, in place of a share."""
        return any(getattr(self, f"{split}_{key}") is not None for split in splits for key in ("steps", "from"))

    def listed(self, *keys: str) -> list[str]:
        """Settings that may each be one value or a list, as one list of text."""
        values = [getattr(self, key) for key in keys if getattr(self, key) is not None]
        return [str(one) for value in values for one in (value if isinstance(value, list | tuple) else [value])]
