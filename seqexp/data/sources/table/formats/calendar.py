"""`data.layout=calendar`: a row for each year or day and a column for each of its parts, turned into a row for each."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from seqexp.base.plain_text import listing
from seqexp.data.sources.table.cells.times import CLOCK, read_times
from seqexp.data.sources.table.sheet import Sheet, all_match, as_floats, fold
from seqexp.errors import UserError

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DATE = r"(\w+,? )?\w+[-/. ]+\w+[-/., ]+\d{2,4}( 00:00[:.0]*)?|(19|20)\d{6}"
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


def with_hours_on_top(sheet: Sheet) -> Sheet:
    """Times of day are values, so a header of them is read as a first row. Make it the header."""
    if sheet.has_header or len(sheet) < 2:
        return sheet
    top, below = ([str(cells[row].as_py() or "").strip() for cells in sheet.columns.values()] for row in (0, 1))
    if sum(bool(re.fullmatch(CLOCK, cell)) for cell in top) < 3 or any(re.fullmatch(CLOCK, cell) for cell in below[2:]):
        return sheet
    notes = sheet.findings.notes
    notes[:] = [note for note in notes if not note.startswith(f"{sheet.name} has no header")]
    rows = sheet.keep(np.arange(1, len(sheet)))
    return rows.holding(top, top, list(rows.columns.values()))


def days_and_hours(sheet: Sheet) -> tuple[str, list[str]] | None:
    """The column of dates and the columns that are called as times of day, if the table has a row for each day."""
    hours = [name for name in sheet.columns if re.fullmatch(CLOCK, name)]
    dates = [name for name, cells in sheet.columns.items() if hours[2:] and all_match(cells, _DATE)]
    return (dates[0], hours) if dates else None


def periods_of(sheet: Sheet) -> tuple[list[str], np.ndarray, list[str]]:
    """The periods' columns; the first day of each of their cells, row after row; and the columns that may be ids."""
    if found := days_and_hours(sheet):
        date, hours = found
        header = replace(sheet, columns={"header": pa.chunked_array([hours])}, lines=np.ones(len(hours), int))
        clocks = read_times(replace(header, source=replace(sheet.source, time_format=None)), ["header"]).times
        if clocks.dtype.kind != "m" or np.any(clocks[1:] <= clocks[:-1]):
            raise UserError(
                f"The times of day in the header of {sheet.name} do not rise, so a row may span two days. Sort the "
                "columns, and write the day's end as 24:00."
            )
        return hours, (read_times(sheet, [date]).times[:, None] + clocks).ravel(), _kept(sheet, date, hours)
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
    days = ((years[:, None].astype(int) - 1970) * 12 + np.array(months) - 1).astype("M8[M]").astype("M8[us]")
    return list(periods), days.ravel(), _kept(sheet, year, list(periods))


def _kept(sheet: Sheet, time: str, periods: list[str]) -> list[str]:
    """The columns that may be ids."""
    before = list(sheet.columns)[: list(sheet.columns).index(periods[0])]
    others = [name for name in sheet.columns if name != time and name not in periods]
    kept = [name for name in others if name in sheet.named("id") or name in before]
    if left_out := [name for name in others if name not in kept]:
        sheet.findings.notes.append(f"{sheet.name}: left out, for they are no periods: {listing(left_out)}.")
    return kept
