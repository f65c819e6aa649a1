"""Cells to times: dates as datetime64, times of day as timedelta64 (both in microseconds), or plain numbers."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import quoted
from seqexp.data.sources.table.cells.dates import by_shape, is_an_order
from seqexp.data.sources.table.cells.numbers import Numbers, is_typed_number
from seqexp.data.sources.table.sheet import Cells, Sheet, all_match, as_floats, distinct
from seqexp.data.time.clock import NamedZone
from seqexp.data.time.intervals import DAY, SECOND
from seqexp.errors import UserError

_COUNTED = {"unix": SECOND, "unix_ms": 1000, "unix_us": 1, "unix_ns": 0.001, "excel": DAY}
_EXCEL_DAYS = 25_569  # from its day 0 to 1970
_YEAR, _MONTH = r"(19|20)\d\d", "(0[1-9]|1[0-2])"
_COMPACT = rf"{_YEAR}{_MONTH}(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){{0,2}})?|[01]\d\.{_YEAR}"
CLOCK = r"(?i:\d\d?:\d\d(\D.*)?|\d\d? ?([ap]m|uhr)|\d\d?h\d\d|\d\d?\.\d\d(\.\d\d| uhr))"
PERIOD = r"(?i:\d{4}\W*(q|w|wk|week|m) ?\d\d?|(q|w|wk|week) ?\d\d?\W+\d{4})"
_PARTS = r"(?i)^(?P<year>\d{4})[-/:., ]*(?P<kind>[qwm])[a-z]* ?(?P<number>\d\d?)$"
_SPAN = r"(?P<date>.*[ T]|)(?P<start>\d\d?:\d\d) ?(?:-|–|to) ?(?P<end>\d\d?:\d\d)(?: Uhr)?"
_MISSING = "the time is missing. Fill it in, or remove the row."


class Times(NamedTuple):
    """Each row's time: in UTC where there are `offsets` from it. A typed column also names its `zone`."""

    times: np.ndarray
    offsets: np.ndarray | None = None
    zone: NamedZone | None = None


def read_times(sheet: Sheet, names: list[str]) -> Times:
    """The time of each row, from one column or from several that are joined by spaces."""
    name = names[0]
    cells = sheet.columns[name]
    pattern = sheet.source.time_format or ""
    for column in names:
        if sheet.columns[column].null_count:
            raise sheet.fault(int(sheet.columns[column].is_null().to_numpy().argmax()), column, _MISSING)
    if pattern and pattern not in _COUNTED and "%" not in pattern:
        raise UserError(f"data.time_format={pattern} is no format. Give one like %d/%m/%Y, or {', '.join(_COUNTED)}.")
    if not pattern and len(names) == 1 and (pattern := _format_of_numbers(sheet, name)):
        sheet.findings.decide("time_format", pattern)
    if re.fullmatch(r"%G\W?%V", pattern):
        cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(sheet.text(name)), r"^(\d{4})\W?(\d\d?)$", r"\1W\2")
        if len(names) == 1 and all_match(cells[:1], PERIOD):
            return Times(_periods(sheet, name, cells))
        cells = sheet.columns[name]
    if len(names) > 1:
        cells = _joined(sheet, names, pattern)
    elif pa.types.is_temporal(cells.type) and not pa.types.is_time(cells.type):
        times = cells.to_numpy().astype("m8[us]" if pa.types.is_duration(cells.type) else "M8[us]")
        zone = NamedZone(cells.type.tz) if getattr(cells.type, "tz", None) else None
        return Times(times, zone.offsets(times) if zone else None, zone)
    elif not pattern and sheet.source.in_months and all_match(cells, r"\d{4}|\d{6}"):
        return _by_format(sheet, name, sheet.text(name), "%Y" if all_match(cells, r"\d{4}") else "%Y%m")
    elif pattern in _COUNTED or (not pattern and _holds_counts(sheet, name)):
        return Times(_counted(sheet, name, pattern))
    else:
        cells = sheet.text(name)
    if "%" in pattern and not is_an_order(pattern):
        return _by_format(sheet, name, cells, pattern)
    if all_match(cells, r"\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d"):  # as pandas writes a week
        cells = pc.utf8_slice_codeunits(cells, 0, 10)
    cells = _without_ends(cells, is_apart=len(names) > 1)
    if plain := _iso(cells):
        return plain
    cells = pc.utf8_trim_whitespace(cells)
    if all_match(cells[:1], PERIOD):
        return Times(_periods(sheet, name, cells))
    local, zoned = by_shape(sheet, name, cells)
    if not zoned:
        return Times(local)
    offsets = _offsets(pc.utf8_slice_codeunits(cells, -6))
    return Times(local - offsets, offsets if local.dtype.kind == "M" else None)


def _format_of_numbers(sheet: Sheet, name: str) -> str:
    """The format of times such as 201852, 2018-52, 201812 or 1706724000, where they can hardly be anything else."""
    source, cells = sheet.source, sheet.columns[name]
    spans = source.listed("interval", "max_gap", "valid_from", "test_from")
    as_numbers = source.interval == "none" or any(re.fullmatch(r"[\d.]+", span) for span in spans)
    if all_match(cells, _YEAR + r"[-/ ]?\d\d|" + _YEAR + r"[-/ ]\d"):
        parts = distinct(sheet.text(name))[0].to_pandas().str.extract(r"^\s*(\d{4})([-/ ]?)(\d\d?)\s*$")
        if parts.isna().any(axis=None):
            return ""
        mark, numbers, years = parts[1][0], parts[2].astype(int), parts[0].nunique()
        if (as_numbers and not mark) or numbers.min() < 1 or numbers.max() > 53:
            return ""
        # A few numbers above 12 are mistyped months, and numbers of one year may count anything.
        called_week = re.search(r"(?i)week|wk|\bkw\b", name)
        if called_week or (numbers[numbers > 12].nunique() > 3 and (mark or years > 1)):
            return f"%G{mark}%V"
        called_month = re.search(r"(?i)month|period|date|ym", name)
        return "%Y%m" if not mark and numbers.max() <= 12 and (years > 1 or called_month) else ""
    for unit, digits in (("unix", 9), ("unix_ms", 12), ("unix_us", 15), ("unix_ns", 18)):
        if not as_numbers and all_match(cells, rf"1\d{{{digits}}}(\.\d+)?") and not all_match(cells, _COMPACT):
            return unit  # from 2001 to 2033
    is_excel = re.search(r"(?i)date", name) and all_match(cells, r"[34]\d{4}(\.\d+)?")
    return "excel" if is_excel and not as_numbers else ""


def _joined(sheet: Sheet, names: list[str], pattern: str) -> Cells:
    """Several columns as one text. Beside a year, a column's name or its range tells quarters and weeks from months."""
    texts = [pc.utf8_trim_whitespace(sheet.text(column)) for column in names]
    texts[0] = pc.replace_substring_regex(texts[0], r"[ T]00:00(:00(\.0+)?)?$", "")
    if len(names) == 2 and (not pattern or is_an_order(pattern)) and not all_match(texts[0], r"\d{1,4}"):
        dialect = sheet.findings.dialect  # a short later file may not show that 15 is a quarter past midnight
        if holds_hhmm(texts[1]) or (dialect.get("clock") == "hhmm" and all_match(texts[1], r"\d{1,4}")):
            texts[1], dialect["clock"] = pc.utf8_lpad(texts[1], 4, "0"), "hhmm"
    for year, other in ((0, 1), (1, 0)) if len(names) == 2 and not pattern else ():
        if all_match(texts[year], r"\d{4}") and all_match(texts[other], r"\d\d?"):
            most = max(text.zfill(2) for text in texts[other].unique().to_pylist())
            named = re.match(r"(?i)(?:.*[\W_])?(?:(q(?:uart|tr|$)|trim)|(week|wk|kw|w$)|mo|mnth|m$)", names[other])
            quarters, weeks = named.groups() if named else (most == "04" and len(texts[year].unique()) > 1, most > "12")
            return pc.binary_join_element_wise(texts[year], texts[other], "Q" if quarters else "W" if weeks else " ")
    return pc.binary_join_element_wise(*texts, " ")


def holds_hhmm(cells: Cells) -> bool:
    """Whether times of day are written as numbers, as 30, 100 and 2330 are."""
    values = as_floats(cells) if all_match(cells, r"\d{1,4}") else None
    return values is not None and bool(100 <= values.max() <= 2400 and (values % 100).max() < 60)


def _without_ends(cells: Cells, is_apart: bool) -> Cells:
    """A span such as 08:00-09:00 is dated by its start. An offset from UTC looks alike, but has one or two values."""
    if not all_match(cells, _SPAN):
        return cells
    spans = pc.extract_regex(distinct(cells)[0], rf"^\s*{_SPAN}\s*$").drop_null()
    starts, ends = (len(spans.field(part).unique()) for part in ("start", "end"))
    if ends < starts or (ends < 3 and not is_apart and spans.field("date")[0].as_py()):
        return cells
    return pc.replace_substring_regex(cells, rf"^\s*{_SPAN}\s*$", r"\1\2")


def _periods(sheet: Sheet, name: str, cells: Cells) -> np.ndarray:
    """The first days of 2024Q1, Q1 2024, 2024M01 or 2024-W01."""
    texts, codes = distinct(cells)
    parts = pc.replace_substring_regex(texts, r"^(\D+\d+)\W+(\d{4})$", r"\2\1").to_pandas().str.extract(_PARTS)
    kind, number = parts.kind.str.lower(), parts.number.fillna("0").astype(int).to_numpy()
    years = parts.year.fillna("1970").to_numpy(str).astype("M8[Y]")
    days = (years + (number - 1) * np.timedelta64(3 if kind[0] == "q" else 1, "M")).astype("M8[D]")
    # The first week holds 4 January. ISO's begin on Monday; those of epidemiologists on Sunday, with other long years.
    if kind[0] == "w":
        weeks = [np.busday_offset(years + np.timedelta64(3, "D"), number - 1, "backward", on) for on in ("Mon", "Sun")]
        days = next((days for days in weeks if all((days + 3).astype("M8[Y]") == years)), weeks[0])
    wrong = ((days + 3).astype("M8[Y]") != years) | (kind != kind[0]).to_numpy(bool, na_value=True)
    if wrong.any():
        row = int(wrong[codes].argmax())
        cure = "Correct it. Weeks that count from 0 need their format, as in data.time_format='%Y %W'."
        raise sheet.fault(row, name, f"{quoted(cells[row])} is no part of that year. {cure}")
    return days.astype("M8[us]")[codes]


def _holds_counts(sheet: Sheet, name: str) -> bool:
    """Whether the times are plain numbers, and not dates such as 20240131."""
    cells = sheet.columns[name]
    numeric = is_typed_number(cells)
    numeric = numeric or Numbers(sheet).kind(name, np.arange(min(len(sheet), 200))) == "numbers"
    return numeric and not all_match(cells, _COMPACT)


def _counted(sheet: Sheet, name: str, unit: str) -> np.ndarray:
    """Plain numbers, or the dates that they count in a `unit` of `data.time_format`."""
    counts = Numbers(replace(sheet, source=replace(sheet.source, missing=None))).read(name)
    if np.isnan(counts).any():
        raise sheet.fault(int(np.isnan(counts).argmax()), name, _MISSING)
    largest = np.abs(counts).max()
    if not np.any(counts % 1) and largest <= 4e18:
        counts = counts.astype(np.int64)
        with suppress(pa.ArrowInvalid):  # floats cannot hold nanoseconds since 1970
            counts = sheet.columns[name].cast(pa.int64()).to_numpy() if largest > 2**53 else counts

    if not unit:
        return counts
    micros = (counts - (_EXCEL_DAYS if unit == "excel" else 0)) * float(_COUNTED[unit])
    far = np.abs(micros) > 400 * 365 * DAY
    if far.any():
        row = int(far.argmax())
        raise sheet.fault(row, name, f"{counts[row]} is no likely date in data.time_format={unit}. Choose another.")
    return (_unrounded(micros, counts) if unit == "excel" else micros).round().astype(np.int64).view("M8[us]")


def _unrounded(micros: np.ndarray, days: np.ndarray) -> np.ndarray:
    """The roundest times that Excel's days stand for, at the decimals that they have: 0.04167 is 01:00."""
    precision = next((DAY / 10**places for places in range(8) if np.array_equal(days.round(places), days)), 1000)
    for seconds in (3600, 900, 300, 60, 1):
        rounded = (micros / (seconds * SECOND)).round() * seconds * SECOND
        if seconds * SECOND > precision >= 1.99 * np.abs(rounded - micros).max():
            return rounded
    return micros.round(-3)


def _iso(cells: Cells) -> Times | None:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:20].cast(pa.timestamp("us", zone))  # a cast that fails is slow, so try a little first
            times = cells.cast(pa.timestamp("us", zone)).to_numpy()
            return Times(times, _offsets(pc.binary_slice(cells.cast(pa.binary()), -6, 99)) if zone else None)
    return None


def _offsets(cells: Cells) -> np.ndarray:
    """The offsets from UTC that the cells end in, perhaps before a year. Z and GMT are 0."""
    texts, codes = distinct(cells.cast(pa.string()))
    found = (re.search(r"([-+])(\d\d):?(\d\d)?(?: \d{4})?$", text) for text in texts.to_pylist())
    minutes = [int(match[1] + "1") * (60 * int(match[2]) + int(match[3] or 0)) if match else 0 for match in found]
    return np.array(minutes, "m8[m]").astype("m8[us]")[codes]


def _by_format(sheet: Sheet, name: str, cells: Cells, pattern: str) -> Times:
    trimmed = pc.utf8_trim_whitespace(cells)
    texts, codes = distinct(trimmed)
    weekly = re.search("%[UVW]", pattern) and not re.search("%[aAuw]", pattern)  # a week is dated by its first day
    day, field = (" Sun" if "%U" in pattern else " Mon", " %a") if weekly else ("", "")
    try:
        parsed = pd.to_datetime(texts.to_pandas() + day, format=pattern + field, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UserError(f"data.time_format={pattern} is no format: {error}. Give one like %d/%m/%Y %H:%M.") from None
    times = parsed.dt.tz_localize(None).to_numpy().astype("M8[us]")[codes]
    if not np.isnat(times).any():
        return Times(times, _offsets(trimmed) if "%z" in pattern.lower() else None)
    # A run's format must not bar a later file whose dates leave no doubt.
    plain = _iso(cells) if np.isnat(times).all() else None
    if plain:
        return plain
    row = int(np.isnat(times).argmax())
    raise sheet.fault(row, name, f"{quoted(cells[row])} does not fit data.time_format={pattern}. Correct one of them.")
