"""Which columns hold the time of each row."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import listing, override
from seqexp.data.sources.table.cells.times import CLOCK, PERIOD, holds_hhmm
from seqexp.data.sources.table.keys.ids import has_a_row_a_day, is_unique_by_id
from seqexp.data.sources.table.sheet import Cells, Sheet, all_match, as_floats, fold, matches, naming

_SAMPLE_ROWS = 100_000
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATES = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})\.?([ T,/_:].*|Z)?",
    r"(1[6-9]|2[01])\d\d[-/][0-5]?\d|\d\d?[-/]\d{4}|\d{8}[ T]\d\d.*",
    rf"([a-z]+,? )?(\d\d?\.?[-/ ]?)?{_MONTH}[-/ ]*(\d\d?,? )?(\d\d){{1,2}}([ :,].*)?|\d{{4}}[- ]{_MONTH}([- ]\d.*)?",
    PERIOD,
)
_DATE = f"(?i:{'|'.join(_DATES)})"
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}"
_PARTS = {
    "year": "year|yr",
    "quarter": "quarter|qtr",
    "month": "month|mo|mnth",
    "week": "week|wk",
    "day": "day|dy",
    "hour": "hour|hr",
    "minute": "minute",
    "second": "second",
}
_CALLED_DATE = r"ds|ts|date|datetime|timestamp|time"
_CALLED_CLOCK = r"time(ofday|slot)?|hhmm|hour|hr|(uhr)?zeit|heure|hora"
_CALLED_STAMP = r"ds|ts|date(time|key|id)?|(unix|epoch)?(timestamp|unixtime)(ms|s)?"
_CALLED_COUNT = (
    r"t|time(step|idx|index|id|s|ms|sec)?|(t|time)[(\[].*|step|cycle|frame|tick|epoch"
    r"|period|year|(year)?(month|week)|day"
)


def find_time(sheet: Sheet) -> list[str]:
    """Dates with any time of day beside them, a year with its parts, or numbers that are called the time."""
    source = sheet.source
    taken = {*map(sheet.lookup, source.listed("target")), *sheet.named("id")}
    names = [name for name, cells in sheet.columns.items() if name not in taken and 2 * cells.null_count < len(sheet)]
    timed = [name for name in names if holds_times(sheet.columns[name])]
    clocks = [name for name in timed if _holds_clocks(sheet.columns[name])]
    dates = [name for name in timed if name not in clocks]
    if not dates and clocks and all_match(sheet.columns[clocks[0]], _DATE):  # 13.01.24 may be either
        dates, clocks = clocks[:1], clocks[1:]
    dates = dates or [name for name in names if all_match(sheet.columns[name], _COMPACT) and _is_called_a_date(name)]
    parts = {
        part: name
        for part, pattern in _PARTS.items()
        for name in names
        if re.fullmatch(pattern, fold(name)) and all_match(sheet.columns[name], rf"[QqWw]?\d+|(?i:{_MONTH})")
    }
    if dates:
        date = _main_date(sheet, dates)
        time = [date]
        if all_match(sheet.columns[date], r"[^:]*|.*[ T]00:00(:00(\.0+)?)?"):
            time += _within_a_day(sheet, date, clocks, parts, names)
        if len(sheet) == 1 or sheet.count_distinct(time, _SAMPLE_ROWS) > 1 or sheet.count_distinct(time) > 1:
            return time
    if "year" in parts and all_match(sheet.columns[parts["year"]], r"\d{4}"):
        days = _leading(parts, "year", "month", "day", "hour", "minute", "second")
        ways = (days if days[2:] else [], _leading(parts, "year", "week"), days, _leading(parts, "year", "quarter"))
        if way := next((way for way in ways if way[1:]), None):
            return way
    counts = [name for name in names if _counts_time(sheet, name)]
    return counts[:1] or [name for name in clocks[:1] if _is_one_day(sheet, name)]


def holds_times(cells: Cells) -> bool:
    """Whether the column holds dates, periods or times of day. A few mistyped cells do not change that."""
    if cells.type != pa.string():
        return pa.types.is_temporal(cells.type)
    sample = cells[:200].drop_null()
    return len(sample) > 0 and matches(sample, rf"^\s*({_DATE}|{CLOCK})\s*$").mean() >= 0.8


def _holds_clocks(cells: Cells) -> bool:
    return pa.types.is_time(cells.type) or pa.types.is_duration(cells.type) or all_match(cells, CLOCK)


def _is_called_a_date(name: str) -> bool:
    return bool(re.search(r"^ds$|dat|day|time|^dt|^f0$|period", fold(name)))


def _leading(parts: dict[str, str], *wanted: str) -> list[str]:
    """The columns of the `wanted` parts, up to the first that the table lacks."""
    return [parts[part] for at, part in enumerate(wanted) if parts.keys() >= set(wanted[: at + 1])]


def _within_a_day(sheet: Sheet, date: str, clocks: list[str], parts: dict[str, str], names: list[str]) -> list[str]:
    """The time of day that parts the rows of a date. Where each date has one, it is a sunset, a peak or a duration."""
    called = [name for name in names if re.fullmatch(_CALLED_CLOCK, fold(name))]
    ways = [[name] for name in sorted(clocks, key=lambda name: name not in called)]
    ways += [_leading(parts, "hour", "minute", "second")]
    ways += [[name] for name in called if holds_hhmm(sheet.columns[name])]
    if clocks and re.search("%[HI]", sheet.source.time_format or "") and all_match(sheet.columns[date], "[^:]*"):
        return ways[0]  # the format asks for one
    days = sheet.count_distinct([date])
    clock = next((way for way in ways if way and sheet.count_distinct([date, *way]) > 1.01 * days), [])
    return [] if clock and clock[0] not in called and has_a_row_a_day(sheet, date) else clock


def _main_date(sheet: Sheet, dates: list[str]) -> str:
    """The finest of several columns of dates that go together, such as a day and its month, or a start and its end."""
    dates = [name for name in dates if not sheet.columns[name].null_count] or dates
    if len(dates) == 1:
        return dates[0]
    counts = {name: sheet.count_distinct([name], _SAMPLE_ROWS) for name in dates}
    finest = max(dates, key=counts.__getitem__)
    if sheet.count_distinct(dates, _SAMPLE_ROWS) == counts[finest]:
        dates = [name for name in dates if counts[name] == counts[finest]]
        in_order = [name for name in dates if _is_in_order(sheet, name)]
        if len(dates) == 1 or in_order:
            return (in_order or dates)[0]
    called = [name for name in dates if re.fullmatch(_CALLED_DATE, fold(name))]
    if len(called) != 1:
        choices = " or ".join(override("time", naming([name])) for name in dates)
        sheet.findings.doubt(f"{sheet.name} has dates in {listing(dates)}. Say which is the time, with {choices}.")
    return (called or dates)[0]


def _is_in_order(sheet: Sheet, name: str) -> bool:
    """Whether dates that sort as text nearly always rise from row to row, or nearly always fall."""
    ranks = pc.rank(sheet.columns[name][:_SAMPLE_ROWS], tiebreaker="dense").to_numpy().astype(int)
    return _mostly_one_way(np.diff(ranks), 0.9)


def _mostly_one_way(moves: np.ndarray, fraction: float) -> bool:
    rises, falls = np.count_nonzero(moves > 0), np.count_nonzero(moves < 0)
    return bool(rises + falls > 0 and max(rises, falls) >= fraction * (rises + falls))


def _counts_time(sheet: Sheet, name: str) -> bool:
    """Whether a column of numbers is the time. One that is called so may also be a duration, or go round and round."""
    is_stamp = bool(re.fullmatch(_CALLED_STAMP, fold(name)))
    if not is_stamp and not re.fullmatch(_CALLED_COUNT, fold(name)):
        return False
    values = as_floats(sheet.columns[name][:_SAMPLE_ROWS])
    if values is None or np.isnan(values).any():
        return False
    if is_stamp or values.min() > 1e9:
        return True
    different, counts = np.unique(values, return_counts=True)
    moves = np.diff(values)
    if _mostly_one_way(moves, 1):
        return bool(np.median(counts) == 1) or is_unique_by_id(sheet, name)
    strides = np.diff(different).round(9)
    is_even = len(strides) > 1 and np.mean(strides == strides.min()) >= 0.7
    if is_even and counts.max() == 1:
        return True
    return (is_even or _mostly_one_way(moves, 0.9)) and is_unique_by_id(sheet, name)


def _is_one_day(sheet: Sheet, name: str) -> bool:
    """Whether times of day with no date run one way. Those of several days keep the file's order."""
    ranks = pc.rank(sheet.columns[name], tiebreaker="dense").to_numpy().astype(int)
    return _mostly_one_way(np.diff(ranks), 1)
