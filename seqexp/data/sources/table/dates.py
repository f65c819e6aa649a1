"""Dates and times of day as people spell them, and the order of day, month and year in them."""

from __future__ import annotations

import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.quoting import quoted
from seqexp.data.intervals import SECOND
from seqexp.data.sources.table.sheet import Cells, Sheet, distinct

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
_NAMED = ["%d-M-%Y", "M-%d-%Y", "%d-M-%y", "%Y-M-%d", "M-%Y", "%Y-M"]
_ORDERS += [order.replace("M", month) for order in _NAMED for month in ("%b", "%B")]
_CURE = "Correct it, or give the format, as in data.time_format='%d/%m/%Y %H:%M'."


def is_an_order(pattern: str) -> bool:
    """Whether a format tells only the order of a date's parts."""
    return _dashed(pattern) in _ORDERS


def by_shape(sheet: Sheet, name: str, cells: Cells) -> tuple[np.ndarray, np.ndarray | None]:
    """The local times, and their offsets from UTC if they have any. Each date and time of day is read only once."""
    source, findings, (texts, codes) = sheet.source, sheet.findings, distinct(pc.utf8_trim_whitespace(cells))
    parts = pc.extract_regex(pc.replace_substring_regex(texts, r"[\pZ\s]+", " "), _DATE_AND_CLOCK)
    (dates, date_codes), (clocks, clock_codes) = (distinct(pa.chunked_array([part])) for part in parts.flatten())
    date_codes, clock_codes = date_codes[codes], clock_codes[codes]

    def refuse(rows: np.ndarray, problem: str = "is not a date or time like the others") -> None:
        if rows.any():
            problem = "is not a date or time in a known format" if rows.all() else problem
            problem = f"does not fit data.time_format={source.time_format}" if source.time_format else problem
            month = re.fullmatch(r"\s*[A-Za-z]{3}([- /.])\d\d\s*", str(cells[row := int(rows.argmax())]))
            cure = f"If that is a month and its year, set data.time_format='%b{month[1]}%y'." if month else _CURE
            raise sheet.fault(row, name, f"{quoted(cells[row])} {problem}. {cure}")

    refuse(pc.equal(texts, "").to_numpy(False)[codes], "is no time")
    read = [_clock(text) for text in clocks.to_pylist()]
    refuse(np.array([clock is None for clock in read])[clock_codes])
    micros, offsets, zoned = (column[clock_codes] for column in np.array(read, np.int64).T)
    refuse(zoned != zoned[0], "differs from the first row in having a time zone or none")
    if dates.to_pylist() == [""]:
        return (micros - offsets).view("m8[us]"), None
    readings = _readings(dates.to_pylist(), _dashed(source.time_format or ""))
    refuse(np.isnat(next(iter(readings.values())))[date_codes])

    order = min(readings, key=lambda order: (_in_bursts(readings[order]), np.ptp(readings[order])))
    rivals = [days for days in readings.values() if not np.array_equal(days, readings[order])]
    row = int((rivals[0] != readings[order])[date_codes].argmax()) if rivals else 0
    text, days = str(cells[row]).strip(), {one: readings[one][date_codes[row]] for one in readings}
    if order == "%y-%m-%d" and not (rivals or source.time_format):  # as likely, one day is mistyped
        problem = "fits the other dates only if their year comes first"
        raise sheet.fault(0, name, f"{quoted(text)} {problem}. Say which it is, as in data.time_format=%y/%m/%d.")
    if len(readings) == 1:
        findings.habits.setdefault("dates", order)
    elif rivals and findings.habits.get("dates") in readings:
        order = findings.habits["dates"]
        findings.notes.append(f"{sheet.name}: {quoted(text)} was read as {days[order]}, as the training data has it.")
    elif rivals:  # a guess is made only if it changes no step, and is never silent
        mark, other = next((one for one in text if one in "-/. "), "/"), rivals[0][date_codes[row]]
        formats = " or ".join(f"data.time_format='{one.replace('-', mark)}'" for one in {order: 0} | readings)
        reordered = any(not np.array_equal(one.argsort(), readings[order].argsort()) for one in rivals)
        if reordered or source.needs_dates:
            raise sheet.fault(row, name, f"{quoted(text)} may be {days[order]} or {other}. Say which, with {formats}.")
        findings.warnings.append(
            f"{sheet.name}: {quoted(text)} was read as {days[order]}, but may be {other}. "
            f"The order of the rows is the same either way. To be sure, set {formats}."
        )
    return readings[order][date_codes] + micros.view("m8[us]"), offsets.view("m8[us]") if zoned[0] else None


def _in_bursts(days: np.ndarray) -> bool:
    """As the firsts of months are with day and month swapped: twelve days of each January."""
    distances = np.diff(np.unique(days)).astype(int)
    return len(distances) > 1 and bool(distances.max() > 300 and np.median(distances) < 28)


def offset(sign: str | None, hours: str | None, minutes: str | None) -> int:
    """The parts of +05:30, in microseconds."""
    return int(f"{sign or ''}60") * (60 * int(hours or 0) + int(minutes or 0)) * SECOND


def _clock(text: str) -> tuple[int, int, bool] | None:
    """The microseconds after midnight, those of the offset from UTC, and whether a zone is named."""
    if not (match := _CLOCK.fullmatch(text or "0")):
        return None
    hour, minute, second = int(match[1]), int(match[2] or match[4] or 0), int(match[3] or match[5] or 0)
    fraction, half, zone, *ahead = match.groups()[5:]
    if (hour, minute, second) > (24, 0, 0) or minute > 59 or second > 60 or (half and hour > 12):
        return None
    if (fraction and not (match[3] or match[5])) or re.fullmatch(r"\d+\.\d", text):  # 10.5 is not five past ten
        return None
    hour = hour % 12 + 12 * (half.lower() == "pm") if half else hour
    micros = (3600 * hour + 60 * minute + second) * SECOND + int((fraction or "").ljust(6, "0")[:6])
    return micros, offset(*ahead), bool(zone or ahead[0])


def _dashed(date: str) -> str:
    return re.sub(r"[-/., 年月日]+", "-", date).strip("-")


def _readings(texts: list[str], given: str) -> dict[str, np.ndarray]:
    """The dates under each order of day, month and year that fits them all; or under the one that fits most."""
    dashed = [_dashed(text).lower().replace("sept-", "sep-") for text in texts]
    glance = dashed[:: len(dashed) // 20 + 1]
    orders = [order for order in _ORDERS if any(_day(text, order) for text in glance)]
    orders = [given] if given in _ORDERS else orders or _ORDERS[:1]
    readings = {order: np.array([_day(text, order) for text in dashed], "M8[D]") for order in orders}
    whole = {order: days for order, days in readings.items() if not np.isnat(days).any()}
    if "%y-%m-%d" in whole and any(np.ptp(days) <= np.ptp(whole["%y-%m-%d"]) for days in list(whole.values())[:-1]):
        del whole["%y-%m-%d"]  # it is rare, and fits almost any date with a short year
    if "." in texts[0] and any(order.startswith("%d") for order in whole):  # nobody writes the month first with points
        whole = {order: days for order, days in whole.items() if not order.startswith("%m")}
    return whole or dict([min(readings.items(), key=lambda reading: np.isnat(reading[1]).sum())])


def _day(text: str, order: str) -> datetime | None:
    try:
        return datetime.strptime(text, order) if order != "%Y%m%d" or len(text) == 8 else None
    except ValueError:
        return None
