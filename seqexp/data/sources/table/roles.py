"""The columns that seem to be the time, the id or a row's number, for advice. None is taken for it unasked."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.quoting import override, quoted
from seqexp.data.sources.table.sheet import Cells, Sheet, fold

_GLANCE = 100_000
_MONTH = r"(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ](\d\d?, )?(\d\d){1,2}$"
_DATE = r"(?i)^\s*(\d+[-/.]\d+[-/.]\d+|\d{4}(-\d\d|\W?[qwm]\d\d?)$|q\d\W?\d{4}$|\d\d?/\d{4}$|\d\d?:\d\d|" + _MONTH + ")"
_CLOCK = r"^\s*\d\d?(:\d\d|\.\d\d\.\d\d\s*$)"
_PARTS = {"year": "year|yr", "quarter": "quarter|qtr", "month": "month|mo|mnth", "week": "week|wk", "day": "day"}
_PARTS |= {"hour": "hour|hr", "minute": "minute"}


def likely_time(sheet: Sheet, names: list[str]) -> list[str]:
    """Among `names`: dates, with any time of day beside them; or else a year and its parts."""
    found = ((part, name) for part in _PARTS for name in names if re.fullmatch(_PARTS[part], fold(name)))
    parts = {part: name for part, name in found if _holds(sheet.columns[name], r"^\s*[QqWw]?\d+\s*$")}
    timed = [name for name in names if holds_dates(sheet.columns[name])]
    clocks = [name for name in timed if _holds(sheet.columns[name], _CLOCK)]
    dates = [name for name in timed if name not in clocks]
    if not dates and clocks[1:]:  # 31.01.24 beside 18.00.00
        dates, clocks = clocks[:1], clocks[1:]

    def beside(*wanted: str) -> list[str]:
        return [parts[part] for at, part in enumerate(wanted) if parts.keys() >= set(wanted[: at + 1])]

    if dates and _holds(sheet.columns[dates[0]], r"^[^:]*$|[ T]00:00(:00(\.0+)?)?$"):
        return dates[:1] + (clocks[:1] or beside("hour", "minute"))
    if dates or not ("year" in parts and _holds(sheet.columns[parts["year"]], r"^\s*\d{4}\s*$")):
        return (dates or clocks)[:1]
    days = beside("year", "month", "day", "hour", "minute")
    ways = (days if days[2:] else [], beside("year", "week"), days, beside("year", "quarter"))
    return next((way for way in ways if way[1:]), [])


def likely_id(sheet: Sheet, names: list[str], time: list[str]) -> str | None:
    """Among `names`: a column that tells apart the rows of one `time`, or else one that is called an id."""
    names = [name for name in names if name not in time]
    called = [name for name in names if re.search(r"(?i:(\b|_)id)$|[a-z](Id|ID)$", name) and repeats(sheet, name)]
    if time and 3 * (times := _different(sheet, time)) < 2 * (rows := min(len(sheet), _GLANCE)):
        for name in called + names[:50]:
            few = repeats(sheet, name) and _different(sheet, [name]) * times < 4 * rows  # a reading has many values
            if few and _different(sheet, [name, *time]) >= 0.99 * rows:
                return name
    return next(iter(called), None)


def parting(sheet: Sheet, time: list[str]) -> str | None:
    """The advice that parts the rows which share a `time`, if some column does."""
    finer = likely_time(sheet, list(sheet.columns))
    if set(finer) > set(time):
        return f"If {quoted(finer[-1])} is part of the time, set {override('time', finer)}."
    name = likely_id(sheet, list(sheet.columns), time)
    return name and f"If {quoted(name)} tells the sequences apart, set {override('id', name)}."


def counts_rows(cells: Cells) -> bool:
    """Whether nearly each row is one more than the last, or each one less. Some rows may have been deleted."""
    with suppress(pa.ArrowException):
        steps = np.diff(cells[:1000].cast(pa.float64()).to_numpy())
        return len(steps) >= 19 and any((way * steps > 0).all() and np.mean(steps == way) > 0.8 for way in (1, -1))
    return False


def repeats(sheet: Sheet, name: str) -> bool:
    """Whether the column has several values, and at most half as many as rows."""
    cells = sheet.columns[name][:_GLANCE]
    return not pa.types.is_nested(cells.type) and 1 < len(cells.unique()) <= len(cells) / 2


def holds_dates(cells: Cells) -> bool:
    """Whether the column holds dates, periods or times of day."""
    return _holds(cells, _DATE) if cells.type == pa.string() else pa.types.is_temporal(cells.type)


def _holds(cells: Cells, pattern: str) -> bool:
    with suppress(pa.ArrowException):
        return bool(pc.all(pc.match_substring_regex(cells[:20].cast(pa.string()), pattern)).as_py())
    return False


def _different(sheet: Sheet, names: list[str]) -> int:
    return len(pa.table({name: sheet.columns[name][:_GLANCE] for name in names}).group_by(names, False).aggregate([]))
