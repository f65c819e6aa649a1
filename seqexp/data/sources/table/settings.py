"""The keys of `data=table`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from seqexp.base.bounds import Whole
from seqexp.data.source import Source

Columns = str | int | list[str | int] | None
"""Each by its name, or by its place counted from 0."""


@dataclass(frozen=True, kw_only=True)
class TableSettings(Source):
    """What the user said about a table, for every stage of the reader.

    Args:
        id: The column, or columns, that tell sequences apart, also across files. Without it, each file is one sequence.
        time: The column to sort by, or several to be joined: `[Date,Time]`, `[year,month,day,hour]`, `[year,quarter]`,
            `[year,week]`. Without it, rows keep the file's order.
        time_format: A `strptime` format; the date's part, such as `%d/%m/%Y`, is enough. For numbers: `unix`,
            `unix_ms`, `unix_us`, `unix_ns` or `excel`. null detects it.
        features: The model's inputs. null is the numeric columns, less the id, the time and the target of a regression
            or classification.
        target: What to predict. null is every feature. Alone it means a forecast; add `task=regression` or
            `task=classification` for a label of the same row.
        categories: Features that are categories, as words or numbers. See docs/tables.md#categories.
        missing: Further markers of a missing value: `[-999,ERR]`. `'["temp=-200"]'` holds for one column of numbers.
        separator: One character, `tab`, or `space` for any run of spaces and tabs. null detects it.
        decimal: The decimal mark. null detects it.
        encoding: The file's encoding, as any codec of Python's. null detects it.
        header: The header's line, from 1, or 0 if there is none. null detects it.
        layout: Under `wide` a row is a series. Otherwise it is a step, which `long` confirms.
        sheet: A workbook's sheet, by its name or its place from 0. null is the first that is filled.
        interval: The step of a regular grid, such as `15min`: in `us`, `ms`, `s`, `min`, `h`, `d`, `bd` (business
            days), `w`, `mo`, `q` or `y`. A plain number where the times are numbers.
        max_gap: A longer silence starts a new sequence, called `ID#2`, `ID#3` and so on.
        aggregate: How a step's rows are joined on the grid.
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
    history: bool | Literal["ids"] = True
    known: Columns = None
    calendar: bool = False

    @property
    def needs_dates(self) -> bool:
        """Whether the results depend on the times themselves, and not only on their order."""
        keys = self.interval, self.max_gap, self.valid_from, self.test_from
        return self.calendar or any(key is not None for key in keys)

    @property
    def in_months(self) -> bool:
        """Whether the interval counts months, quarters or years."""
        return bool(re.match(r"(?i)[\d.\s]*(mo|q|y)", str(self.interval)))

    def has_cut(self, *splits: str) -> bool:
        """Whether one of these held-out splits is set by its steps or its first time, in place of a fraction."""
        return any(getattr(self, f"{split}_{key}") is not None for split in splits for key in ("steps", "from"))

    def listed(self, *keys: str) -> list[str]:
        """Settings that may each be one value or a list, as one list of text."""
        values = [getattr(self, key) for key in keys if getattr(self, key) is not None]
        return [str(item) for value in values for item in (value if isinstance(value, list | tuple) else [value])]
