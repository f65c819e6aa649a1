"""The keys of `data=table`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from seqexp.base.bounds import Whole
from seqexp.data.source import Source

Columns = str | int | list[str | int] | None
"""Each by its name, or by its place counted from 0."""

PLAIN: dict[str, Any] = {
    "layout": "long",
    "time": "none",
    "id": "none",
    "interval": "none",
    "aggregate": "mean",
    "closed": [],
    "categories": "none",
    "missing": [],
    "spelling": "exact",
}
"""The keys that default to `auto`, each with the value that it takes where the file calls for no other."""
_DETECTED = ("time_format", "decimal", "thousands")
"""These are None until they are decided, and may stay so."""


@dataclass(frozen=True, kw_only=True)
class TableSettings(Source):
    """What the user said about a table, for every stage of the reader.

    A key that is `auto` or null is decided from the file, or refused. See docs/tables.md#what-is-decided.

    Args:
        id: The columns that identify a series. `none` makes each file one series.
        time: The time column, or several to combine, as in `[Date,Time]`, `[year,month,day,hour]`, `[year,quarter]` or
            `[year,week]`. `none` keeps the row order.
        time_format: A `strptime` format such as `%d/%m/%Y`, or `unix`, `unix_ms`, `unix_us`, `unix_ns` or `excel`. null
            detects it.
        features: Input columns. null means all numeric columns except the id, time and labels.
        target: Columns to forecast (null means all), or the label columns for regression or classification.
        categories: Categorical features. See docs/tables.md#categories.
        missing: Extra missing-value markers, as in `[-999,ERR]`, or `'["temp=-200"]'` for one column. `auto` detects
            them in the training rows, and `[]` accepts every number.
        separator: The delimiter: one character, `tab`, or `space` for any whitespace. null detects it.
        decimal: The decimal mark. null detects it.
        thousands: The thousands separator. null detects it.
        spelling: `loose` merges ids, classes and categories that differ only in case, character width or a final full
            stop, and all spellings of yes and no. `exact` keeps them apart, and reads `$5` or `12%` as text unless you
            name the column.
        encoding: The text encoding, as a Python codec name. null detects it.
        header: The header's line number, from 1, or 0 for no header. null detects it.
        layout: Each row is a time step (`long`), a series (`wide`), or a year or day with one column per period
            (`calendar`).
        sheet: A worksheet's name or index, or `first`. null reads all non-empty sheets.
        interval: Resample to this interval, such as `15min`. Units are `us`, `ms`, `s`, `min`, `h`, `d`, `bd` (business
            days), `w`, `sm` (half months), `mo`, `q` and `y`. Numeric times take a plain number. `none` disables
            resampling.
        closed: Weekdays and hours to skip when resampling, as in `[sun,'18:00-09:00']`.
        max_gap: A longer gap starts a new sequence, named `ID#2` and so on.
        aggregate: How rows within one interval are combined. `auto` averages measurements, but asks you to choose for
            events.
        split: Hold out the latest times, or whole series. See docs/tables.md#splits.
        valid_steps: Hold out this many steps per sequence for validation, instead of a fraction.
        test_steps: Hold out this many final steps per sequence for testing, instead of a fraction.
        valid_from: Start the validation set at this time, such as `2024-01-31`.
        test_from: Start the test set at this time.
        history: Use the training series as history for validation and test files that continue them. `ids` also matches
            series without times. See docs/tables.md#history.
        known: Covariates known in advance, such as promotions. See docs/tables.md#known-inputs.
        calendar: Add the hour, weekday and month as known covariates.
    """

    id: Columns = "auto"
    time: Columns = "auto"
    time_format: str | None = None
    features: Columns = None
    target: Columns = None
    categories: Columns = "auto"
    missing: str | int | float | list[str | int | float] | None = "auto"
    separator: str | None = None
    decimal: Literal["auto", ".", ","] | None = None
    thousands: Literal["auto", ".", ",", " ", "'", "none"] | None = None
    spelling: Literal["auto", "loose", "exact"] | None = "auto"
    encoding: str | None = None
    header: Whole | None = None
    layout: Literal["auto", "long", "wide", "calendar"] | None = "auto"
    sheet: str | int | None = None
    interval: str | int | float | None = "auto"
    closed: str | list[str] | None = "auto"
    max_gap: str | int | float | None = None
    aggregate: Literal["auto", "mean", "sum", "last", "max", "min"] | None = "auto"
    split: Literal["auto", "time", "sequence"] = "auto"
    valid_steps: Whole | None = None
    test_steps: Whole | None = None
    valid_from: str | int | float | None = None
    test_from: str | int | float | None = None
    history: bool | Literal["ids"] = True
    known: Columns = None
    calendar: bool = False

    def __post_init__(self) -> None:
        for key in (*PLAIN, *_DETECTED):
            if self.is_auto(key):
                object.__setattr__(self, key, "auto" if key in PLAIN else None)

    def is_auto(self, key: str) -> bool:
        """Whether this key is left to the file."""
        return getattr(self, key) in ("auto", None)

    def decisions(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each key that is left to the file: the one that was `found`, or else the plain one."""
        return {key: value for key, value in (PLAIN | dict(found)).items() if self.is_auto(key)}

    def resolved(self, **found: Any) -> Self:
        """A copy that has those `decisions`, and so decides nothing anew."""
        return replace(self, **self.decisions(found))

    @property
    def has_grid(self) -> bool:
        """Whether an interval is given, or has been decided."""
        return self.interval not in ("auto", "none")

    @property
    def in_months(self) -> bool:
        """Whether the interval counts months, quarters or years."""
        return bool(re.match(r"(?i)[\d.\s]*(mo|q|y)", str(self.interval)))

    def has_cut(self, *splits: str) -> bool:
        """Whether one of these held-out splits is set by its steps or its first time, in place of a fraction."""
        return any(getattr(self, f"{split}_{key}") is not None for split in splits for key in ("steps", "from"))

    def listed(self, *keys: str) -> list[str]:
        """Settings that may each be one value or a list, as one list of text. `auto` and `none` name nothing."""
        values = [getattr(self, key) for key in keys if not self._is_empty(key)]
        return [str(item) for value in values for item in (value if isinstance(value, list | tuple) else [value])]

    def _is_empty(self, key: str) -> bool:
        """A column that is called auto or none is named in a list: `[auto]`."""
        if key in ("id", "time", "categories", "closed") and getattr(self, key) == "none":
            return True
        return self.is_auto(key) if key in PLAIN else getattr(self, key) is None
