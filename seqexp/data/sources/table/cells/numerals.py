"""How people write a number: its digits, and the sign, currency, scale, unit and footnote around them."""

from __future__ import annotations

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.data.sources.table.sheet import distinct, matches

CURRENCY = (
    r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₪₫฿₴₦₱]|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR"
    r"|SGD|HKD|KRW|Rs\.?|Rp\.?|[Kk]r\.?|zł|Kč|円|元)"
)
FLAGS = r" (?!(?:s|d|ns|us|sec)$)[bcdefnprsuz]{1,3}"
"""As statistical offices mark an estimate or a break. The units of time among those letters stay units."""

# The next three are read by Python and by PyArrow, which has no lookahead.
_PARTS = (
    r"^(?P<before>[^0-9]*[A-Za-z]\.|[^0-9]*?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?[.,]?(?:[eEdD][-+]?[0-9]+)?)(?P<after>.*)$"
)
_WHOLE_AMOUNT = r"([0-9])[.,]--?($| )"  # 12,- is twelve, and not minus twelve
_SPELLINGS = {  # the second way to group is India's: 12,34,567
    ".": r"^((\d+|[1-9]\d{0,2}([, '’]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)([eEdD][-+]?\d+)?$",
    ",": r"^((\d+|[1-9]\d{0,2}([. '’]\d{3})+)(,\d*)?|,\d+)([eEdD][-+]?\d+)?$",
}

_FOOTNOTE = re.compile(rf"(?: ?[*†‡]+| ?\([A-Za-z]\)| ?\[\w{{1,2}}\]|{FLAGS})$")
_BEFORE = re.compile(rf"([-+(]?) *(?:({CURRENCY}) *([-+(]?) *)?")
_AFTER = re.compile(r"([-)]?)( ?(?:[^\W\d_¹²³½¼¾]|[°%‰/.$€£¥₹₩₽₺₪₫฿₴₦₱])[^-+()0-9#?,;:]{0,11}?)?([-)]?)")
_SCALE = re.compile(r" ?(k|K|thousand|Tsd\.?|m|M|MM|mn|million|Mio\.?|B|bn|billion|Mrd\.?)(?![^\W\d_])")
_POWERS = {"k": 3, "t": 3, "m": 6, "b": 9}
_TIME_WORD = re.compile(r"(?i)[ap]\.?m\.?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?|[./].*")
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}


class Affixes(NamedTuple):
    """What the text around a number's digits says."""

    sign: int
    exponent: str  # as in "e3", for a K
    unit: str  # a currency too


@lru_cache(4096)
def affixes(before: str, after: str) -> Affixes | None:
    """The meaning of the text on both sides of the digits, if it has one."""
    left, right = _BEFORE.fullmatch(before), _AFTER.fullmatch(_FOOTNOTE.sub("", after))
    if not left or not right:
        return None
    signs = left[1] + (left[3] or "") + "#" + right[1] + right[3]
    if signs not in ("#", "+#", "-#", "#-", "(#)"):  # accountants write the last two
        return None
    currency, unit, exponent = left[2] or "", right[2] or "", ""
    if scale := _SCALE.match(unit):
        rest = unit[scale.end() :].strip()
        is_money = bool(currency) or is_currency(rest)
        if is_money or (not rest and scale[0] not in ("m", " m", " K", " B")):  # metres, kelvins and bytes
            unit, exponent = rest, f"e{9 if scale[1].startswith('Mrd') else _POWERS[scale[1][0].lower()]}"
    unit = unit.strip()
    if _TIME_WORD.fullmatch(unit) or (currency and unit and not is_currency(unit)):
        return None
    unit = unit or currency
    return Affixes(1 if signs in ("#", "+#") else -1, exponent, _SYMBOLS.get(unit, unit))


def is_currency(unit: str) -> bool:
    """Whether this is the sign or the code of a currency."""
    return re.fullmatch(CURRENCY, unit) is not None


def parse_quantity(text: str, mark: str) -> tuple[float, str] | None:
    """The number that `text` spells with this decimal mark, and its unit. `parse_cells` does the same for many."""
    parts = re.match(_PARTS, re.sub(_WHOLE_AMOUNT, r"\1\2", _plain_characters(text).strip()))
    around = affixes(parts["before"], parts["after"]) if parts else None
    if not parts or not around or not re.match(_SPELLINGS[mark], parts["digits"] + around.exponent):
        return None
    digits = re.sub(rf"[^-+0-9eEdD{mark}]", "", parts["digits"] + around.exponent)
    return around.sign * float(digits.replace(mark, ".").lower().replace("d", "e")), around.unit


def parse_number(text: str, mark: str) -> float | None:
    """As `parse_quantity`, for text that has no unit but a currency or a percent sign. True is 1."""
    if text.strip().lower() in ("true", "false"):
        return float(text.strip().lower() == "true")
    value, unit = parse_quantity(text, mark) or (None, "")
    return value if unit in ("", "%") or is_currency(unit) else None


def parse_cells(texts: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """For each text: its number or NaN, its unit, and its digits as they are written."""
    unusual = matches(texts, r"[\x{ff00}-\x{ffef}]")
    if unusual.any():
        texts = pc.replace_with_mask(texts, unusual, list(map(_plain_characters, texts.filter(unusual).to_pylist())))
    for pattern, plain in ((r"[^\PZ ]", " "), ("[−–]", "-"), (_WHOLE_AMOUNT, r"\1\2")):
        texts = pc.replace_substring_regex(texts, pattern, plain)
    before, digits, after = pc.extract_regex(pc.utf8_trim_whitespace(texts), _PARTS).flatten()
    kinds, codes = distinct(pa.chunked_array([pc.binary_join_element_wise(before, after, "0")]))
    found = [affixes(*kind.split("0", 1)) if kind else None for kind in kinds.to_pylist()]
    signs = np.array([around.sign if around else math.nan for around in found])[codes]
    units = np.array([around.unit if around else "" for around in found], object)[codes]
    exponents = pa.array([around.exponent if around else "" for around in found], pa.string()).take(codes)
    numerals = pc.binary_join_element_wise(digits, exponents, "")
    numerals = pc.if_else(matches(numerals, _SPELLINGS[mark]), numerals, None)
    for spelled, plain in ((other_mark(mark), ""), (" ", ""), ("'", ""), ("’", ""), (mark, "."), ("d", "e")):
        numerals = pc.replace_substring(pc.ascii_lower(numerals), spelled, plain)
    return signs * numerals.cast(pa.float64()).to_numpy(zero_copy_only=False), units, digits


def other_mark(mark: str) -> str:
    """The comma for a point, and the point for a comma."""
    return "," if mark == "." else "."


def _plain_characters(text: str) -> str:
    """Spaces, minus signs and full-width forms as ASCII. Normalising all of the text would turn 10² into 102."""
    if text.isascii():
        return text
    letters = (unicodedata.normalize("NFKC", char) if char.isspace() or char >= "\uff00" else char for char in text)
    return "".join(letters).replace("−", "-").replace("–", "-")
