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
        id: The column, or columns, that tell sequences apart, also across files. With `none`, each file is one
            sequence.
        time: The column to sort by, or several to be joined: `[Date,Time]`, `[year,month,day,hour]`, `[year,quarter]`,
            `[year,week]`. With `none`, rows keep the file's order.
        time_format: A `strptime` format; the date's part, such as `%d/%m/%Y`, is enough. For numbers: `unix`,
            `unix_ms`, `unix_us`, `unix_ns` or `excel`. null detects it.
        features: The model's inputs. null is the numeric columns, less the id, the time and the target of a regression
            or classification.
        target: What to predict. null is every feature. Alone it means a forecast; add `task=regression` or
            `task=classification` for a label of the same row.
        categories: Features that are categories, as words or numbers. See docs/tables.md#categories.
        missing: Markers of a missing value, beside the usual words: `[-999,ERR]`. `'["temp=-200"]'` holds for one
            column of numbers. `auto` finds them in the training rows, and `[]` takes every number as a value.
        separator: One character, `tab`, or `space` for any run of spaces and tabs. null detects it.
        decimal: The decimal mark. null detects it.
        thousands: The mark between thousands, which settles a column such as `1,382`. null detects it.
        spelling: `loose` takes ids, classes and categories as one where they differ only in case, width or a final
            stop, and all the ways to write yes and no. `exact` keeps them apart, and takes `$5` or `12%` for text
            unless the column is named.
        encoding: The file's encoding, as any codec of Python's. null detects it.
        header: The header's line, from 1, or 0 if there is none. null detects it.
        layout: A row is a step (`long`), a series (`wide`), or a year or a day with a column for each month, quarter
            or time of day (`calendar`).
        sheet: A workbook's sheet, by its name or its place from 0, or `first` for the first that is filled. null
            reads all that hold data.
        interval: The step of a regular grid, such as `15min`: in `us`, `ms`, `s`, `min`, `h`, `d`, `bd` (business
            days), `w`, `sm` (twice a month), `mo`, `q` or `y`. A plain number where the times are numbers. `none` is
            for no grid.
        closed: The weekdays and the times of day that are no steps of the grid, as in `[sun,'18:00-09:00']`.
        max_gap: A longer silence starts a new sequence, called `ID#2`, `ID#3` and so on.
        aggregate: How a step's rows are joined on the grid. `auto` averages readings, and refuses events.
        split: Hold out the latest steps, or whole ids. See docs/tables.md#splits.
        valid_steps: Hold out so many steps of each sequence, before the test's, in place of a fraction.
        test_steps: Hold out the last so many steps of each sequence, in place of a fraction.
        valid_from: Begin validation at this time, in place of a fraction: `2024-01-31`, `'2024-01-31 18:00'` or
            a number.
        test_from: Begin the test at this time, in place of a fraction.
        history: Score a `data.valid` or `data.test` file behind the training series that it continues in time.
            `ids` does so without times too, by the ids alone. See docs/tables.md#history.
        known: Features whose future is known, such as a promotion. See docs/tables.md#known-inputs.
        calendar: Add the hour, weekday and month of `data.time` as known inputs.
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
