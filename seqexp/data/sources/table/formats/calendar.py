"""`data.layout=calendar`: a row for each year and a column for each month or quarter, turned into a row for each."""

from __future__ import annotations

import re

import numpy as np

from seqexp.base.plain_text import listing
from seqexp.data.sources.table.sheet import Sheet, all_match, as_floats, fold
from seqexp.errors import UserError

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_QUARTER = r"(?:q|qtr|quarter)([1-4])|([1-4])(?:st|nd|rd|th)?(?:q|qtr|quarter)"


def _month(name: str) -> int | None:
    """From 1, for Jan, January or M01."""
    title = fold(name).removesuffix(".")
    if numbered := re.fullmatch(r"(?:m|month)(0?[1-9]|1[0-2])", title):
        return int(numbered[1])
    return next((at for at, month in enumerate(_MONTHS, 1) if len(title) > 2 and month.startswith(title)), None)


def named_periods(sheet: Sheet) -> dict[str, int]:
    """The columns that are called as all the months or all the quarters, each with the month in which it begins."""
    months = {name: month for name in sheet.columns if (month := _month(name))}
    if sorted(months.values()) == list(range(1, 13)):
        return months
    found = {name: re.fullmatch(_QUARTER, fold(name)) for name in sheet.columns}
    quarters = {name: 3 * int(match[1] or match[2]) - 2 for name, match in found.items() if match}
    return quarters if sorted(quarters.values()) == [1, 4, 7, 10] else {}


def year_column(sheet: Sheet) -> str | None:
    """The first column that holds years."""
    return next((name for name, cells in sheet.columns.items() if all_match(cells, r"(1[6-9]|2[01])\d\d")), None)


def has_a_row_for_each_month(sheet: Sheet) -> bool:
    """Whether the table is a calendar on its side."""
    first = sheet.text(next(iter(sheet.columns)))[:14].drop_null().to_pylist()
    return len(sheet) <= 14 and set(map(_month, first)) >= set(range(1, 13))


def periods_of(sheet: Sheet) -> tuple[list[str], np.ndarray, list[str]]:
    """The periods' columns; the first day of each of their cells, row after row; and the columns that may be ids."""
    year, ids = year_column(sheet), sheet.named("id")
    periods = named_periods(sheet)
    if year and not periods:  # in another language, or with no header
        names = list(sheet.columns)
        after = [name for name in names[names.index(year) + 1 :] if name not in ids]
        count = 12 if len(after) in (12, 13) else 4 if len(after) in (4, 5) else 0
        periods = {name: 1 + at * 12 // count for at, name in enumerate(after[:count])}
    if not year or not periods:
        raise UserError(
            f"data.layout=calendar needs a column of years, and after it 12 months or 4 quarters. {sheet.name} has "
            f"{listing(list(sheet.columns), 30)}. Give it those columns, or choose another data.layout."
        )
    months = list(periods.values())
    if months != sorted(months):
        raise UserError(
            f"The periods of {sheet.name} begin with {listing(list(periods)[:1])}, so a row may span two years. "
            "Sort the columns by the calendar, or write a row for each period with its date."
        )
    years = as_floats(sheet.columns[year])
    if years is None or np.isnan(years).any():
        raise UserError(f"{sheet.name}: some rows have no year in {listing([year])}. Fill it in, or remove them.")
    before = list(sheet.columns)[: list(sheet.columns).index(next(iter(periods)))]
    others = [name for name in sheet.columns if name != year and name not in periods]
    kept = [name for name in others if name in ids or name in before]
    if left_out := [name for name in others if name not in kept]:
        sheet.findings.notes.append(f"{sheet.name}: left out, for they are no periods: {listing(left_out)}.")
    days = ((years[:, None].astype(int) - 1970) * 12 + np.array(months) - 1).astype("M8[M]").astype("M8[us]")
    return list(periods), days.ravel(), kept
