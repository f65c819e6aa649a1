"""Dates and times of day as people spell them, and the order of day, month and year in them."""

from __future__ import annotations

import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import quoted
from seqexp.data.sources.table.sheet import Cells, Sheet, distinct
from seqexp.data.time.intervals import SECOND

_PART = r"(?:\d{1,4}|[A-Za-z\x{C0}-\x{52F}]{3,9})"
"""A number, or a word in Latin, Greek or Cyrillic. With all of Unicode's letters, the pattern is slow to compile."""
_DATE_AND_CLOCK = (
    r"^(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    rf"(?P<date>\d{{8}}|{_PART}(?:[-/., 年月]+{_PART}){{1,2}}[.日]?|)[T_, ]*(?P<clock>.*)$"
)
_CLOCK = re.compile(
    r"(\d\d?)(?:[:. h](\d\d?)(?:[:. ](\d\d?))?|(\d\d)(\d\d)?)?(?:[.,](\d+))? ?(?:([ap]m)|uhr|hrs?|h)? ?"
    r"((?:z|utc|gmt)? ?(?:[-+]\d\d:?(?:\d\d)?)?)",
    re.IGNORECASE | re.ASCII,
)
_ORDERS = ["%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%Y%m%d", "%Y-%m", "%m-%Y"]
_NAMED = ["%d-M-%Y", "M-%d-%Y", "%d-M-%y", "%Y-M-%d", "M-%Y", "%Y-M"]
_ORDERS += [order.replace("M", month) for order in _NAMED for month in ("%b", "%B")]
_MONTHS = {
    "jan": "january|janv(ier)?|januari?|jän(ner)?|ene(ro)?|gen(naio)?|janeiro",
    "feb": "february|f[eé]vr?(ier)?|februari?|febrero|febbraio|fevereiro",
    "mar": "march|mars|mär|märz|mrz|mar[zç]o|maart|mrt",
    "apr": "aprile?|a[vb]r(il)?",
    "may": "maio?|mayo|mag(gio)?|mei",
    "jun": "jun[ei]|juin|jun[ih]o|giu(gno)?",
    "jul": "jul[yi]|juil(let)?|jul[ih]o|lug(lio)?",
    "aug": "august(us)?|ao[uû]t|ago(sto)?",
    "sep": "sept?(ember|i?embre)?|set(tembre|embro)?",
    "oct": "o[ck]t(ober|obre|ubre)?|ott(obre)?|out(ubro)?",
    "nov": "november|novi?embr[eo]",
    "dec": "d[eé][cz](ember|embr[eo])?|dic(i?embre)?",
}
"""In English, French, German, Spanish, Italian, Portuguese and Dutch."""
_WORD = re.compile(r"[^\W\d_]+")
_CURE = "Correct it, or give the format, as in data.time_format='%d/%m/%Y %H:%M'."


def is_an_order(pattern: str) -> bool:
    """Whether a format tells only the order of a date's parts."""
    return _dashed(pattern) in _ORDERS


def month_of(text: str) -> int | None:
    """The month, from 1, that is a text's only word."""
    words = _WORD.findall(text.lower())
    named = (at for at, names in enumerate(_MONTHS.items(), 1) if re.fullmatch("|".join(names), words[0]))
    return next(named, None) if len(words) == 1 else None


def by_shape(sheet: Sheet, name: str, cells: Cells) -> tuple[np.ndarray, bool]:
    """The local times, and whether a zone follows them. Each date and each time of day is read only once."""
    pattern = sheet.source.time_format
    texts, codes = distinct(cells)
    parts = pc.extract_regex(pc.replace_substring_regex(texts, r"[\pZ\s]+", " "), _DATE_AND_CLOCK)
    (dates, date_codes), (clocks, clock_codes) = (distinct(pa.chunked_array([part])) for part in parts.flatten())
    date_codes, clock_codes = date_codes[codes], clock_codes[codes]

    def refuse(rows: np.ndarray, problem: str = "is not a date or time like the others") -> None:
        if rows.any():
            row = int(rows.argmax())
            problem = "is not a date or time in a known format" if rows.all() else problem
            problem = f"does not fit data.time_format={pattern}" if pattern else problem
            month = re.fullmatch(r"[A-Za-z]{3}([- /.])\d\d", str(cells[row]))
            cure = f"If that is a month and its year, set data.time_format='%b{month[1]}%y'." if month else _CURE
            raise sheet.fault(row, name, f"{quoted(cells[row])} {problem}. {cure}")

    refuse(pc.equal(texts, "").to_numpy(False)[codes], "is no time")
    read = [_clock(text) for text in clocks.to_pylist()]
    refuse(np.array([clock is None for clock in read])[clock_codes])
    micros, zoned = np.array(read, np.int64)[clock_codes].T
    refuse(zoned != zoned[0], "differs from the first row in having a time zone or none")
    if dates.to_pylist() == [""]:
        return micros.astype("m8[us]"), zoned[0]
    readings = _readings(dates.to_pylist(), _dashed(pattern or ""))
    refuse(np.isnat(next(iter(readings.values())))[date_codes])
    order = _choose(readings, date_codes, sheet, name, cells)
    return readings[order][date_codes] + micros.astype("m8[us]"), zoned[0]


def _choose(readings: dict[str, np.ndarray], codes: np.ndarray, sheet: Sheet, name: str, cells: Cells) -> str:
    """One of the orders that fit. Where the file leaves it open, and the steps depend on it, the user must say."""
    source, findings = sheet.source, sheet.findings
    best = min(readings, key=lambda order: (_in_bursts(readings[order]), np.ptp(readings[order])))
    differ = any(not np.array_equal(days, readings[best]) for days in readings.values())
    if best == "%y-%m-%d" and not (differ or source.time_format):  # as likely, one day is mistyped
        problem = "fits the other dates only if their year comes first"
        raise sheet.fault(0, name, f"{quoted(cells[0])} {problem}. Say which it is, as in data.time_format=%y/%m/%d.")
    trained_order = findings.dialect.get("dates", "")
    if differ and trained_order in readings:
        day = readings[trained_order][codes[0]]
        findings.notes.append(f"{sheet.name}: {quoted(cells[0])} was read as {day}, as the training data has it.")
        return trained_order

    monthly = {order: days for order, days in readings.items() if len(set(days.astype("M8[M]"))) == len(set(days))}
    in_bursts = any(map(_in_bursts, readings.values()))
    if source.in_months or in_bursts or re.search(r"(?i)month|quarter", name):
        readings = monthly or readings
        best = best if best in readings else next(iter(readings))
    mark = next((char for char in str(cells[0]) if char in "-/."), "/")
    rivals = [days for days in readings.values() if not np.array_equal(days, readings[best])]
    if not rivals:
        if len(readings) == 1:
            findings.dialect.setdefault("dates", best)
            if best.startswith(("%d-%m", "%m-%d")) and not source.time_format:
                findings.decide("time_format", best.replace("-", mark))
        return best

    row = int((rivals[0] != readings[best])[codes].argmax())
    text, day, other = quoted(cells[row]), readings[best][codes[row]], rivals[0][codes[row]]
    formats = " or ".join(f"data.time_format='{order.replace('-', mark)}'" for order in {best: 0} | readings)
    has_grid = source.interval != "none" and not (source.interval == "auto" and source.reads_labels)
    uses_dates = has_grid or source.calendar or any(source.listed("max_gap", "valid_from", "test_from"))
    if uses_dates or any(not np.array_equal(days.argsort(), readings[best].argsort()) for days in rivals):
        raise sheet.fault(row, name, f"{text} may be {day} or {other}. Say which, with {formats}.")
    findings.notes.append(
        f"{sheet.name}: {text} was read as {day}, but may be {other}. The steps are the same either way. "
        f"To say which, set {formats}."
    )
    return best


def _in_bursts(days: np.ndarray) -> bool:
    """As the firsts of months are with day and month swapped: twelve days of each January."""
    distances = np.diff(np.unique(days)).astype(int)
    return len(distances) > 1 and bool(distances.max() > 300 and np.median(distances) < 28)


def _clock(text: str) -> tuple[int, bool] | None:
    """The microseconds after midnight, and whether a zone follows."""
    match = _CLOCK.fullmatch(text or "0")
    if not match:
        return None
    hour, minute, second = int(match[1]), int(match[2] or match[4] or 0), int(match[3] or match[5] or 0)
    fraction, half, zone = match.groups()[5:]
    if (hour, minute, second) > (24, 0, 0) or minute > 59 or second > 60 or (half and hour > 12):
        return None
    if (fraction and not (match[3] or match[5])) or re.fullmatch(r"\d+\.\d", text):  # 10.5 is not five past ten
        return None
    hour = hour % 12 + 12 * (half.lower() == "pm") if half else hour
    return (3600 * hour + 60 * minute + second) * SECOND + int((fraction or "").ljust(6, "0")[:6]), bool(zone)


def _dashed(date: str) -> str:
    return re.sub(r"[-/., 年月日]+", "-", date).strip("-")


def _readings(texts: list[str], given: str) -> dict[str, np.ndarray]:
    """The dates under each order of day, month and year that fits them all; or under the one that fits most."""
    dashed = [_dashed(text).lower().replace("sept-", "sep-") for text in texts]
    worded = [text for text in dashed if month_of(text)]
    if not all(_day(word, "%b") or _day(word, "%B") for word in set(_WORD.findall(" ".join(worded)))):
        dashed = [_WORD.sub(list(_MONTHS)[month - 1], text) if (month := month_of(text)) else text for text in dashed]
    sample = dashed[:: len(dashed) // 20 + 1]
    orders = [order for order in _ORDERS if any(_day(text, order) for text in sample)]
    if given in _ORDERS and orders[:1] != _ORDERS[:1]:  # a run's format must not bar dates that leave no doubt
        orders = [given]
    orders = orders or _ORDERS[:1]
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
