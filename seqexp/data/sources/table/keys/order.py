"""Signs that a table's rows would be read out of order."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from seqexp.base.plain_text import listing, override, quoted
from seqexp.data.sources.table.cells.dates import month_of
from seqexp.data.sources.table.cells.times import read_times
from seqexp.data.sources.table.sheet import Findings, Sheet, all_match, as_floats, fold, naming
from seqexp.data.time.intervals import ticks
from seqexp.errors import UserError

_SAMPLE_ROWS = 5000
_PERIOD = r"(?i:(day|week|wk|month|quarter|period|year)\W*(no|nr|num|number)?\W*)"


def doubt_backward_rows(sheet: Sheet) -> None:
    """Where no time was found the file's order is used, which is wrong if something like a time falls."""
    head = sheet.keep(np.arange(min(len(sheet), _SAMPLE_ROWS)))
    taken = {*map(sheet.lookup, sheet.source.listed("target")), *sheet.named("id")}
    names = [name for name in sheet.columns if name not in taken and not sheet.columns[name].null_count]
    falling = [name for name in names if _falls(head, name)]
    if not falling:
        return
    keys = next(filter(None, (_keys_for(head, name, names) for name in falling)), None)
    cure = f"If it is, set {keys}." if keys else "If it is, sort the rows oldest first, or give each its full date."
    sheet.findings.doubt(
        f"{quoted(falling[0])} looks like a time that runs backwards, so {sheet.name} may be newest first. {cure} "
        "If the first row is the oldest, set data.time=none."
    )


def doubt_fiscal_years(sheet: Sheet, time: list[str]) -> None:
    """A year that changes from March to April, and not from December to January, is not the calendar's."""
    if len(time) < 2 or not all_match(sheet.columns[time[0]], r"\d{4}"):
        return
    years, parts = (np.diff(_numbers(_texts(sheet, name))) for name in time[:2])
    turns = np.abs(years) == 1
    goes_on = turns & (parts == years)
    if 2 * goes_on.sum() > turns.sum() and np.any((years == 0) & (parts * years[goes_on][0] < -1)):
        cure = "Keep the file's order" if years[goes_on][0] > 0 else "Sort the rows oldest first, and keep that order"
        sheet.findings.doubt(
            f"{sheet.place(int(goes_on.argmax()) + 1)}: the year changes in the middle of the calendar's, as a fiscal "
            f"year does, so {listing(time)} are no dates. {cure} with data.time=none, or write the calendar's years."
        )


def _texts(sheet: Sheet, name: str) -> pd.Series:
    return sheet.text(name)[:_SAMPLE_ROWS].fill_null("").to_pandas()


def _numbers(texts: pd.Series, pattern: str = r"(\d+)") -> np.ndarray:
    """The month that each text names, or else the number in it. NaN where there is neither."""
    months = texts.map({text: month_of(text) or np.nan for text in texts.unique()}).to_numpy(float)
    return np.where(np.isnan(months), texts.str.extract(pattern)[0].astype(float), months)


def _falls(sheet: Sheet, name: str) -> bool:
    """Whether the column holds years, Excel's days, months or numbered periods that go down at a steady pace."""
    cells = sheet.columns[name]
    values, is_called = as_floats(cells), re.fullmatch(_PERIOD, fold(name))
    if values is not None:
        are_years = all_match(cells, r"(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d)?)?")
        return bool(is_called or are_years or _are_serials(values)) and _goes_down(values)
    if cells.type != pa.string():
        return False
    texts = _texts(sheet, name)
    years = texts.str.extract(r"(?:^|\D)((?:19|20)[0-9]{2})(?:\D|$)")[0].to_numpy(float, na_value=np.nan)
    is_numbered = is_called or all_match(cells, rf"({_PERIOD}|[QW]|FY) ?\d.*")
    return _goes_down(years) or _goes_down(_numbers(texts, r"([0-9]+)" if is_numbered else r"($.)"))


def _are_serials(values: np.ndarray) -> bool:
    """Whether these are Excel's days from 1954 to 2064, on average at most a year apart."""
    return bool(
        values.min() > 20_000 and values.max() < 60_000 and np.ptp(values) <= 366 * len(np.unique(values)) - 366
    )


def _goes_down(values: np.ndarray) -> bool:
    """Most moves are alike. The others may be weekends, a new year or the next series."""
    moves = np.diff(values)
    moves = moves[moves != 0]
    if not len(moves) or np.isnan(moves).any():
        return False
    usual = np.median(moves)
    return bool(usual < 0 and np.mean(np.abs(moves / usual - 1) < 0.15) > 0.6)


def _keys_for(sheet: Sheet, name: str, names: list[str]) -> str | None:
    """The keys under which this column, perhaps with those beside it, gives each row an earlier time than the last."""
    at, values = names.index(name), as_floats(sheet.columns[name])
    ways: list[tuple[list[str], str | None]] = [
        ([name], "excel" if values is not None and _are_serials(values) else None)
    ]
    if all_match(sheet.columns[name], r"\d{4}"):
        ways += [(names[at : at + count], None) for count in (2, 3, 4)] + [([name, names[at - 1]], None)]
    elif values is None:
        ways += [([name], mark.join(parts)) for mark in "- /" for parts in (("%d", "%b"), ("%b", "%d"))]
    for time, pattern in ways:
        trial = replace(sheet, source=replace(sheet.source, time_format=pattern), findings=Findings())
        with suppress(UserError):
            moves = np.diff(ticks(read_times(trial, time).times))
            if np.mean(moves < 0) > 0.9 and not (pattern and "%" in pattern and np.any(moves > 0)):
                return override("time", naming(time)) + (f" {override('time_format', pattern)}" if pattern else "")
    return None
