"""Choose the features, and advise on the columns that seem to be the time or the id. None is taken for it unasked."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from seqexp.base.plain_text import listing, override, quoted
from seqexp.data.sources.table.cells.numbers import Numbers
from seqexp.data.sources.table.cells.times import PERIOD
from seqexp.data.sources.table.sheet import Cells, Sheet, all_match, fold
from seqexp.errors import UserError

_SAMPLE_ROWS = 100_000
_MONTH = r"(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ](\d\d?, )?(\d\d){1,2}"
_DATE = r"(?i)(\d+[-/.]\d+[-/.]\d|\d\d?:\d\d).*|\d{4}-\d\d.*|\d\d?/\d{4}|" + f"{_MONTH}|{PERIOD}"
_PARTS = {"year": "year|yr", "quarter": "quarter|qtr", "month": "month|mo|mnth", "week": "week|wk", "day": "day"}
_PARTS |= {"hour": "hour|hr", "minute": "minute"}


def default_features(
    numbers: Numbers, taken: list[str], training: np.ndarray, forecast: list[str]
) -> tuple[list[str], dict[str, str]]:
    """The columns that are `forecast` or hold numbers in the `training` rows; and the others, each with the reason."""
    sheet, findings = numbers.sheet, numbers.findings
    categories, first = sheet.named("categories"), next(iter(sheet.columns))
    kinds = {name: numbers.kind(name, training) for name in sheet.columns if name not in taken}
    if sheet.has_header and first in sheet.unnamed and kinds.get(first) == "numbers":
        kinds[first] = "row numbers"  # as pandas and R write them
    free = [name for name in kinds if name not in forecast + categories]
    kinds |= dict.fromkeys(forecast + categories, "numbers")
    features = [name for name, kind in kinds.items() if kind == "numbers"]
    left_out = {name: kind for name, kind in kinds.items() if kind != "numbers"}
    for kind in dict.fromkeys(left_out.values()):
        names, mixed = listing([name for name in left_out if left_out[name] == kind]), kind == "text and numbers"
        (findings.warnings if mixed else findings.notes).append(
            f"Left out of the features, for holding {kind} in the training rows: {names}."
            + " Name a column in data.features to see its cells that are no numbers." * mixed
        )
    keys = _advise_keys(sheet, free)
    words = [name for name in left_out if left_out[name] == "text" and name not in keys]
    cure = "Check data.separator and data.header, or name the columns with data.features."
    if words := [name for name in words if _repeats(sheet, name) and not _holds_dates(sheet.columns[name])]:
        cure = f"To read such words as inputs, set {override('categories', categories + words)}."
        findings.notes.append(cure)
    if not features:
        found = "".join(f" {quoted(name)} holds {kind}." for name, kind in list(left_out.items())[:10])
        raise UserError(f"{sheet.name} has no column of numbers to use as a feature.{found} {cure}")
    readings = [name for name in features if name not in keys]
    counters = [name for name in readings if name in free and _counts_rows(sheet.columns[name])]
    if counters and (others := [name for name in readings if name not in counters]):
        cure = f"set {override('features', others)}" if len(others) < 200 else "name the others in data.features"
        findings.warnings.append(f"{listing(counters)} only counts the rows, but is a feature. To omit it, {cure}.")
    return features, left_out


def _advise_keys(sheet: Sheet, free: list[str]) -> list[str]:
    """The columns that seem to be the time and the id, among the `free` ones. Warn of each key that is not set."""
    source, warnings, time = sheet.source, sheet.findings.warnings, sheet.named("time")
    time = finer if set(finer := _likely_time(sheet, time + free)) > set(time) else time
    ids = [] if source.listed("id") else _likely_id(sheet, free, time)
    for key, likely, fate in (("time", time, "keep the file's order"), ("id", ids, "of a file are one sequence")):
        cure = f"set {override(key, likely if likely[1:] else ''.join(likely))}."
        if likely and not source.listed(key) and not any(warning.endswith(cure) for warning in warnings):
            warnings.append(
                f"{listing(likely)} looks like the {key}, but data.{key} is not set: the rows {fate}. If it is, {cure}"
            )
    return time + ids


def _likely_time(sheet: Sheet, names: list[str]) -> list[str]:
    """Among `names`: dates, with any time of day beside them; or else a year and its parts."""
    head = {name: sheet.columns[name][:20] for name in names}
    found = ((part, name) for part in _PARTS for name in names if re.fullmatch(_PARTS[part], fold(name)))
    parts = {part: name for part, name in found if all_match(head[name], r"[QqWw]?\d+")}
    timed = [name for name in names if _holds_dates(head[name])]
    clocks = [name for name in timed if all_match(head[name], r"\d\d?(:\d\d.*|\.\d\d\.\d\d)")]
    dates = [name for name in timed if name not in clocks]
    if not dates and clocks[1:]:  # 31.01.24 beside 18.00.00
        dates, clocks = clocks[:1], clocks[1:]

    def beside(*wanted: str) -> list[str]:
        return [parts[part] for at, part in enumerate(wanted) if parts.keys() >= set(wanted[: at + 1])]

    if dates and all_match(head[dates[0]], r"[^:]*|.*[ T]00:00(:00(\.0+)?)?"):
        return dates[:1] + (clocks[:1] or beside("hour", "minute"))
    if dates or not ("year" in parts and all_match(head[parts["year"]], r"\d{4}")):
        return (dates or clocks)[:1]
    days = beside("year", "month", "day", "hour", "minute")
    ways = (days if days[2:] else [], beside("year", "week"), days, beside("year", "quarter"))
    return next((way for way in ways if way[1:]), [])


def _likely_id(sheet: Sheet, names: list[str], time: list[str]) -> list[str]:
    """Among `names`: a column that tells apart the rows of one `time`, or else one that is called an id."""
    names = [name for name in names if name not in time]
    called = [name for name in names if re.search(r"(?i:(\b|_)id)$|[a-z](Id|ID)$", name) and _repeats(sheet, name)]
    if time and 3 * (times := _different(sheet, time)) < 2 * (rows := min(len(sheet), _SAMPLE_ROWS)):
        for name in called + names[:50]:
            few = _repeats(sheet, name) and _different(sheet, [name]) * times < 4 * rows  # a reading has many values
            if few and _different(sheet, [name, *time]) >= 0.99 * rows:
                return [name]
    return called[:1]


def parting(sheet: Sheet) -> str | None:
    """The advice that parts the rows which share a time, if some column does."""
    time, finer = sheet.named("time"), _likely_time(sheet, list(sheet.columns))
    if set(finer) > set(time):
        return f"If {quoted(finer[-1])} is part of the time, set {override('time', finer)}."
    ids = _likely_id(sheet, list(sheet.columns), time)
    return f"If {quoted(ids[0])} tells the sequences apart, set {override('id', ids[0])}." if ids else None


def _counts_rows(cells: Cells) -> bool:
    """Whether nearly each row is one more than the last, or each one less. Some rows may have been deleted."""
    with suppress(pa.ArrowException):
        steps = np.diff(cells[:1000].cast(pa.float64()).to_numpy())
        return len(steps) >= 19 and any((way * steps > 0).all() and np.mean(steps == way) > 0.8 for way in (1, -1))
    return False


def _repeats(sheet: Sheet, name: str) -> bool:
    """Whether the column has several values, and at most half as many as rows."""
    cells = sheet.columns[name][:_SAMPLE_ROWS]
    return not pa.types.is_nested(cells.type) and 1 < len(cells.unique()) <= len(cells) / 2


def _holds_dates(cells: Cells) -> bool:
    """Whether the column holds dates, periods or times of day."""
    return all_match(cells[:20], _DATE) if cells.type == pa.string() else pa.types.is_temporal(cells.type)


def _different(sheet: Sheet, names: list[str]) -> int:
    return len(
        pa.table({name: sheet.columns[name][:_SAMPLE_ROWS] for name in names}).group_by(names, False).aggregate([])
    )
