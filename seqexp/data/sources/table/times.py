"""Cells to times: dates as datetime64, times of day as timedelta64 (both in microseconds), or plain numbers."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.data.sources.table.numbers import Numbers, is_typed_number
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Cells, Findings, Sheet, distinct, quoted
from seqexp.errors import UserError

SECOND, DAY = 10**6, 86_400 * 10**6
_COUNTED = {"unix": SECOND, "unix_ms": 1000, "unix_us": 1, "unix_ns": 0.001, "excel": DAY}
_EXCEL_DAYS = 25_569  # from its day 0 to 1970
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?$|^[01]\d\.(19|20)\d\d$"
_PART = r"(?:\d{1,4}|\pL{3,9})"
_DATE_AND_CLOCK = (
    r"^(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    rf"(?P<date>\d{{8}}|{_PART}(?:[-/., 年月]+{_PART}){{1,2}}[.日]?|)[T_, ]*(?P<clock>.*)$"
)
_CLOCK = re.compile(
    r"(\d\d?)(?:[:. ](\d\d?)(?:[:. ](\d\d?))?|(\d\d)(\d\d)?)?(?:[.,](\d+))? ?([ap]m)? ?(z|utc|gmt)? ?"
    r"(?:([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE | re.ASCII,
)
_ORDERS = ["%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%Y%m%d", "%Y-%m", "%m-%Y"]
_ORDERS.extend(
    order.replace("M", month)
    for order in ("%d-M-%Y", "M-%d-%Y", "%d-M-%y", "%Y-M-%d", "M-%Y", "%Y-M")
    for month in ("%b", "%B")
)
_UNITS = {"us": 1, "ms": 1000, "s": SECOND, "min": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}
_UNIT_WORDS = {"sec": "s", "second": "s", "minute": "min", "hr": "h", "hour": "h", "day": "d", "week": "w"}
_CURE = "Correct it, or give the format, as in data.time_format='%d/%m/%Y %H:%M'."


def read_times(sheet: Sheet, names: list[str], source: TableSettings, findings: Findings) -> np.ndarray:
    """The time of each row, from one column or from several that are joined by spaces."""
    cells, name, pattern = sheet.columns[names[0]], names[0], source.time_format
    for one in names:
        if sheet.columns[one].null_count:
            raise _empty(sheet, int(sheet.columns[one].is_null().to_numpy().argmax()), one)
    if pattern and pattern not in _COUNTED and "%" not in pattern:
        raise UserError(f"data.time_format={pattern} is no format. Give one like %d/%m/%Y, or {', '.join(_COUNTED)}.")
    if len(names) == 1 and pa.types.is_duration(cells.type):
        return cells.to_numpy().astype("m8[us]")
    if len(names) == 1 and (pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)):
        return cells.to_numpy().astype("M8[us]")
    if len(names) > 1:
        texts = [pc.utf8_trim_whitespace(sheet.text(one)) for one in names]
        texts[0] = pc.replace_substring_regex(texts[0], r"[ T]00:00(:00(\.0+)?)?$", "")
        cells = pc.binary_join_element_wise(*texts, " ")
    elif pattern in _COUNTED or (not pattern and _holds_counts(sheet, name, source)):
        counts = _counts(sheet, name, source, findings)
        if pattern:
            return _from_counts(sheet, name, counts, pattern)
        _note_counted_dates(sheet, name, counts, findings)
        return counts
    else:
        cells = sheet.text(name)
    if pattern and pattern not in _COUNTED and _dashed(pattern) not in _ORDERS:
        return _by_format(sheet, name, cells, pattern)
    times = _iso(cells)
    return _by_shape(sheet, name, cells, source, findings) if times is None else times


def parse_span(value: str | float, key: str, times: np.ndarray) -> float:
    """A setting such as 15min, in the unit of the ticks of `times`."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e-?\d\d?)?|\.\d+)?\s*([a-z]*)\s*", str(value).lower())
    amount, unit = (float(match[1] or bool(match[2])), match[2]) if match else (0, "")
    unit = unit if unit in _UNITS else _UNIT_WORDS.get(unit.removesuffix("s"), unit.removesuffix("s") or unit)
    if times.dtype.kind not in "mM":
        if unit or not 0 < amount < 1e18:
            raise UserError(
                f"{key}={value}: the times are plain numbers, so give a positive number in their unit. "
                f"If they count from a date, set data.time_format to one of {', '.join(_COUNTED)}."
            )
        return int(amount) if amount % 1 == 0 else amount
    if unit not in _UNITS or not 1 <= amount * _UNITS[unit] < 1e18:
        raise UserError(f"{key}={value} is not a span of time. Give one like 15min, in {', '.join(_UNITS)}.")
    return round(amount * _UNITS[unit])


def show_span(span: float, times: np.ndarray) -> str | float:
    """As `parse_span` would read it."""
    if times.dtype.kind not in "mM":
        return int(span) if span == int(span) else float(f"{span:.6g}")
    units = [unit for unit in _UNITS if unit != "w" and span >= _UNITS[unit]] or ["us"]
    unit = next((unit for unit in units[:-3:-1] if span % _UNITS[unit] == 0), units[-1])
    return f"{span / _UNITS[unit]:.6g}{unit}"


def show_time(time: np.generic) -> str:
    """A time as a message shows it."""
    if isinstance(time, np.datetime64):
        return str(time).removesuffix(".000000").replace("T", " ")
    return str(time.item())


def ticks(times: np.ndarray) -> np.ndarray:
    """Times as numbers."""
    return times.view(np.int64) if times.dtype.kind in "mM" else times


def _empty(sheet: Sheet, row: int, name: str) -> UserError:
    return sheet.fault(row, name, "the time is missing. Fill it in, or remove the row.")


def _holds_counts(sheet: Sheet, name: str, source: TableSettings) -> bool:
    """Whether the times are plain numbers, and not dates such as 20240131."""
    cells = sheet.columns[name] if is_typed_number(sheet.columns[name]) else sheet.text(name)
    sample = pa.chunked_array(cells[:100].chunks + cells[-100:].chunks).cast(pa.string())
    if pc.all(pc.match_substring_regex(pc.utf8_trim_whitespace(sample), _COMPACT)).as_py():
        return False
    first_rows = np.arange(min(len(sheet), 200))
    return is_typed_number(cells) or Numbers(sheet, source, Findings()).kind(name, first_rows) == "numbers"


def _counts(sheet: Sheet, name: str, source: TableSettings, findings: Findings) -> np.ndarray:
    values = Numbers(sheet, replace(source, missing=None), findings).read(name)
    if np.isnan(values).any():
        raise _empty(sheet, int(np.isnan(values).argmax()), name)
    if np.any(values % 1) or np.abs(values).max() > 4e18:
        return values
    if np.abs(values).max() > 2**53:
        with suppress(pa.ArrowInvalid):  # floats cannot hold nanoseconds since 1970
            return sheet.columns[name].cast(pa.int64()).to_numpy()
    return values.astype(np.int64)


def _note_counted_dates(sheet: Sheet, name: str, counts: np.ndarray, findings: Findings) -> None:
    for unit, size in _COUNTED.items():
        first, last = (
            (float(count) - _EXCEL_DAYS * (unit == "excel")) * size for count in (counts.min(), counts.max())
        )
        if first > 20 * 365 * DAY and last < 80 * 365 * DAY:
            findings.notes.append(
                f"{sheet.name}: the times in {quoted(name)} were read as plain numbers. "
                f"If they are dates, from {np.datetime64(int(first // DAY), 'D')} on, set data.time_format={unit}."
            )


def _from_counts(sheet: Sheet, name: str, counts: np.ndarray, unit: str) -> np.ndarray:
    micros = (counts - _EXCEL_DAYS * (unit == "excel")) * float(_COUNTED[unit])
    if (far := np.abs(micros) > 400 * 365 * DAY).any():
        row = int(far.argmax())
        raise sheet.fault(row, name, f"{counts[row]} is no likely date in data.time_format={unit}. Choose another.")
    return micros.round(-3 if unit == "excel" else 0).astype(np.int64).view("M8[us]")


def _iso(cells: Cells) -> np.ndarray | None:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:20].cast(pa.timestamp("us", zone))  # a cast that fails is slow, so try a little first
            return cells.cast(pa.timestamp("us", zone)).to_numpy()
    return None


def _by_format(sheet: Sheet, name: str, cells: Cells, pattern: str) -> np.ndarray:
    import pandas as pd

    texts, codes = distinct(pc.utf8_trim_whitespace(cells))
    try:
        parsed = pd.to_datetime(texts.to_pandas(), format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UserError(f"data.time_format={pattern} is no format: {error}. Give one like %d/%m/%Y %H:%M.") from None
    times = parsed.dt.tz_localize(None).to_numpy().astype("M8[us]")[codes]
    if not np.isnat(times).any():
        return times
    # A run's format must not bar a later file whose dates leave no doubt.
    if np.isnat(times).all() and (plain := _iso(cells)) is not None:
        return plain
    row = int(np.isnat(times).argmax())
    raise sheet.fault(row, name, f"{quoted(cells[row])} does not fit data.time_format={pattern}. Correct one of them.")


def _by_shape(sheet: Sheet, name: str, cells: Cells, source: TableSettings, findings: Findings) -> np.ndarray:
    """Dates and times of day are parsed apart, for even a long table has few different ones of each."""
    texts, codes = distinct(pc.utf8_trim_whitespace(cells))
    parts = pc.extract_regex(pc.replace_substring_regex(texts, r"[\pZ\s]+", " "), _DATE_AND_CLOCK)
    (dates, date_codes), (clocks, clock_codes) = (distinct(pa.chunked_array([part])) for part in parts.flatten())
    date_codes, clock_codes = date_codes[codes], clock_codes[codes]

    def refuse(rows: np.ndarray, problem: str = "is not a date or time like the others") -> None:
        if rows.any():
            row = int(rows.argmax())
            problem = "is not a date or time in a known format" if rows.all() else problem
            problem = f"does not fit data.time_format={source.time_format}" if source.time_format else problem
            raise sheet.fault(row, name, f"{quoted(cells[row])} {problem}. {_CURE}")

    refuse(pc.equal(texts, "").to_numpy(False)[codes], "is no time")
    read = [_clock(text) for text in clocks.to_pylist()]
    refuse(np.array([clock is None for clock in read])[clock_codes])
    micros, zoned = np.array(read, np.int64)[clock_codes].T
    refuse(zoned != zoned[0], "differs from the first row in having a time zone or none")
    if dates.to_pylist() == [""]:
        return np.ascontiguousarray(micros).view("m8[us]")
    readings = _readings(dates.to_pylist(), _dashed(source.time_format or ""))
    refuse(np.isnat(next(iter(readings.values())))[date_codes])
    order = _choose(readings, sheet, name, cells, date_codes, source, findings)
    return readings[order][date_codes] + micros.astype("m8[us]")


def _clock(text: str) -> tuple[int, bool] | None:
    """The microseconds after midnight (in UTC, if a zone is named), and whether one is."""
    if not (match := _CLOCK.fullmatch(text or "0")):
        return None
    hour, minute, second = int(match[1]), int(match[2] or match[4] or 0), int(match[3] or match[5] or 0)
    fraction, half, zone, sign, zone_hours, zone_minutes = match.groups()[5:]
    if (hour, minute, second) > (24, 0, 0) or minute > 59 or second > 60 or (half and hour > 12):
        return None
    if (fraction and not (match[3] or match[5])) or re.fullmatch(r"\d+\.\d", text):  # 10.5 is not five past ten
        return None
    if half:
        hour = hour % 12 + 12 * (half.lower() == "pm")
    if sign:
        minute -= int(sign + "1") * (60 * int(zone_hours) + int(zone_minutes or 0))
    return (3600 * hour + 60 * minute + second) * SECOND + int((fraction or "").ljust(6, "0")[:6]), bool(zone or sign)


def _dashed(date: str) -> str:
    return re.sub(r"[-/., 年月日]+", "-", date).strip("-")


def _readings(texts: list[str], given: str) -> dict[str, np.ndarray]:
    """The dates under each order of day, month and year that fits them all; or under the one that fits most."""
    dashed = [_dashed(text).lower().replace("sept-", "sep-") for text in texts]
    glance = dashed[:: len(dashed) // 20 + 1]
    orders = [order for order in _ORDERS if any(_day(text, order) for text in glance)] or [_ORDERS[0]]
    orders = [given] if given in _ORDERS else orders
    readings = {order: np.array([_day(text, order) for text in dashed], "M8[us]") for order in orders}
    whole = {order: days for order, days in readings.items() if not np.isnat(days).any()}
    if not whole:
        return dict([min(readings.items(), key=lambda reading: np.isnat(reading[1]).sum())])
    if "%y-%m-%d" in whole and any(np.ptp(days) <= np.ptp(whole["%y-%m-%d"]) for days in list(whole.values())[:-1]):
        del whole["%y-%m-%d"]  # it is rare, and fits almost any date with a short year
    if "." in texts[0] and any(order.startswith("%d") for order in whole):  # nobody writes the month first with points
        whole = {order: days for order, days in whole.items() if not order.startswith("%m")}
    return whole


def _day(text: str, order: str) -> datetime | None:
    try:
        return datetime.strptime(text, order) if order != "%Y%m%d" or len(text) == 8 else None
    except ValueError:
        return None


def _choose(
    readings: dict[str, np.ndarray],
    sheet: Sheet,
    name: str,
    cells: Cells,
    codes: np.ndarray,
    source: TableSettings,
    findings: Findings,
) -> str:
    """One of the orders that fit. A guess is made only if it changes no step, and is never silent."""
    best = min(readings, key=lambda order: np.ptp(readings[order]))
    rivals = [days for days in readings.values() if not np.array_equal(days, readings[best])]
    if best == "%y-%m-%d" and not (rivals or source.time_format):  # as likely, one day is mistyped
        problem = "fits the other dates only if their year comes first"
        raise sheet.fault(0, name, f"{quoted(cells[0])} {problem}. Say which it is, as in data.time_format=%y/%m/%d.")
    if not rivals:
        if len(readings) == 1:
            findings.habits.setdefault("dates", best)
        return best
    row = int((rivals[0] != readings[best])[codes].argmax())
    if (habit := findings.habits.get("dates", "")) in readings:
        day = readings[habit][codes[row]].astype("M8[D]")
        findings.notes.append(f"{sheet.name}: {quoted(cells[row])} was read as {day}, as the training data has it.")
        return habit
    first, second = (days[codes[row]].astype("M8[D]") for days in (readings[best], rivals[0]))
    text = str(cells[row]).strip()
    mark = next((one for one in text if one in "-/. "), "/")
    formats = " or ".join(f"data.time_format='{order.replace('-', mark)}'" for order in readings)
    reordered = any(not np.array_equal(days.argsort(), readings[best].argsort()) for days in rivals)
    if reordered or source.interval is not None or source.max_gap is not None:
        raise sheet.fault(row, name, f"{quoted(text)} may be {first} or {second}. Say which, with {formats}.")
    findings.warnings.append(
        f"{sheet.name}: {quoted(text)} was read as {first}, but may be {second}. "
        f"The order of the rows is the same either way. To be sure, set {formats}."
    )
    return best
