"""Cells to numbers, in any spelling that has one meaning."""

from __future__ import annotations

import json
import math
import re
import shlex
import unicodedata
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Cells, Findings, Sheet, override, quoted

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "nat"})
_LARGEST = 1e100  # the squares of larger numbers would overflow in scaling
_GLANCE = 1000
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_UNCLEAR = r"^\s*[-+−(]?[1-9]\d{0,2}[.,]\d{3}[-)]?\s*$"
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+|(?=[{mark}]\d))(?:[{mark}]\d*)?(?:[eEdD][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def parse_number(text: str, mark: str) -> float | None:
    """The number that `text` spells with this decimal mark, if any."""
    if not text.isascii():
        digits = (unicodedata.normalize("NFKC", one) if one.isspace() or one >= "\uff00" else one for one in text)
        text = "".join(digits).replace("−", "-").replace("–", "-")
    text = text.strip()
    if text.casefold() in ("true", "false"):
        return float(text.casefold() == "true")
    if text[:1] + text[-1:] == "()" or text.endswith("-"):  # as accountants write a negative number
        text = "-" + text[:-1].removeprefix("(")
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^-+\deEdD{mark}]", "", text).replace(mark, ".").lower().replace("d", "e"))


def is_typed_number(cells: Cells) -> bool:
    """Whether the column came as numbers or booleans, and needs no parsing."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(cells.type) for test in tests)


class Numbers:
    """Reads the numbers of one sheet."""

    def __init__(self, sheet: Sheet, source: TableSettings, findings: Findings) -> None:
        self.sheet, self.source, self.findings = sheet, source, findings
        self.grouped: list[str] = []  # the cells with a thousands mark, in the column read last
        self.markers = MISSING | {marker.strip().casefold() for marker in source.listed("missing")}
        values = (
            parse_number(marker, mark) for marker in source.listed("missing") for mark in ".,"[: 1 + ("," in marker)]
        )
        self.marker_values = [value for value in values if value is not None]

    def kind(self, name: str, rows: np.ndarray) -> str:
        """What the column holds in these rows: "numbers", "nothing", "text", or "text and numbers"."""
        cells = self.sheet.columns[name]
        if cells.type != pa.string():
            if not is_typed_number(cells):
                return "text"
            return "numbers" if not np.isnan(self._floats(name, ".")[0][rows]).all() else "nothing"
        # A glance settles a column of numbers. One that is to be left out is searched through.
        for chosen in (rows[:_GLANCE], rows):
            counted = pc.value_counts(cells[: chosen[-1] + 1].take(chosen).drop_null())
            texts, counts = pc.utf8_trim_whitespace(counted.field("values")), counted.field("counts").to_numpy()
            present = ~pc.is_in(pc.utf8_lower(texts), pa.array(self.markers)).to_numpy(False)
            number = _matches(
                texts, r"^[-+−–(]?[.,]?\p{Nd}[\p{Nd}\p{Zs}.,'’]*([eEdD][-+]?\d+)?[-)]?$|^(?i:true|false)$"
            )
            number &= ~_matches(texts, r"^\d+\.\d\d?\.\d|\.\d+\.\d\d?$")  # dates, versions and addresses
            number, word = number & present, ~number & present
            if number.any() and (counts[number].sum() >= counts[word].sum() or number.sum() >= word.sum()):
                return "numbers"
        measures = _matches(texts, r"^[^\pL\d]{0,3}\d[\d.,]*\s?[^\d]{0,8}$")  # as in 21.5 °C, or $3
        return "text and numbers" if (measures & present).any() else "text" if word.any() else "nothing"

    def read(self, name: str) -> np.ndarray:
        """The column as floats, NaN where one is missing."""
        cells = self.sheet.columns[name]
        if cells.type != pa.string() and not is_typed_number(cells):
            raise self.sheet.fault(0, name, f"it holds {cells.type}, not numbers. Choose another column.")
        mark = self._mark(name) if cells.type == pa.string() else "."
        values, bad = self._floats(name, mark)
        if bad.any():
            row = int(bad.argmax())
            if self.kind(name, np.arange(len(cells))) == "text":
                cure = override("categories", [*self.source.listed("categories"), name])
                raise self.sheet.fault(row, name, f"it holds words, not numbers. If it is an input, set {cure}.")
            text = str(cells[row].as_py()).strip()
            other = parse_number(text, ".,".replace(mark, "")) is not None and parse_number(text, mark) is None
            problem = "is not a number" if np.isnan(values[row]) else "is not a finite number of a usable size"
            problem += f' with the decimal mark "{mark}" (data.decimal)' if other else ""
            cure = f"Correct it, or read it as missing with {self.as_missing(text)}."
            if bad.sum() > 1:
                cure += f" The column has {bad.sum():,} such cells; data.features can leave it out."
            raise self.sheet.fault(row, name, f"{quoted(text)} {problem}.\n{cure}")
        if self.grouped and not self.source.decimal and all(re.match(_UNCLEAR, text) for text in self.grouped):
            self.findings.warnings.append(
                f"{self.sheet.name}, column {quoted(name)}: {quoted(self.grouped[0])} was read as "
                f'{parse_number(self.grouped[0], mark):g}, since other numbers have the decimal mark "{mark}". '
                "Correct it, or set data.decimal to confirm."
            )
        return values

    def as_missing(self, text: str) -> str:
        """The override, as a shell takes it, that makes `text` one more marker of a missing value."""
        markers = json.dumps([*self.source.listed("missing"), text[:60]], ensure_ascii=False)
        return f"data.missing={shlex.quote(markers)}"

    def _floats(self, name: str, mark: str) -> tuple[np.ndarray, np.ndarray]:
        """The values, and which cells hold neither a usable number nor a marker."""
        self.grouped.clear()
        parts = [self._chunk(chunk, mark) for chunk in self.sheet.columns[name].chunks]
        values, bad = np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        for marker in self.marker_values:
            values[values == marker] = np.nan
            if self.sheet.columns[name].type == pa.float32() and abs(marker) < 3e38:
                values[values == float(np.float32(marker))] = np.nan
        for word in self.markers & {"inf", "+inf", "-inf", "infinity", "-infinity"}:
            values[values == float(word)] = np.nan
        if max(np.fmax.reduce(values), -np.fmin.reduce(values)) > _LARGEST:
            bad |= np.abs(values) > _LARGEST
        return values, bad

    def _chunk(self, cells: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray]:
        bad = np.zeros(len(cells), bool)
        if cells.type != pa.string():
            return cells.cast(pa.float64(), safe=False).to_numpy(False), bad
        plain = cells if mark == "." else _marks_swapped(cells)
        with suppress(pa.ArrowInvalid):
            plain[:20].cast(pa.float64())  # a cast that fails is slow, so try a little first
            return plain.cast(pa.float64()).to_numpy(False), bad
        plain = pc.utf8_trim_whitespace(plain)
        easy = _matches(plain, _PLAIN)
        values = np.full(len(cells), np.nan)
        values[easy] = plain.filter(easy).cast(pa.float64()).to_numpy()
        rest = pc.dictionary_encode(cells.filter(~easy).fill_null(""))
        texts, codes = rest.dictionary.to_pylist(), rest.indices.to_numpy()
        parsed = [math.nan if text.strip().casefold() in self.markers else parse_number(text, mark) for text in texts]
        other = ".,".replace(mark, "")
        self.grouped += [text for text in texts if other in text and text.strip().casefold() not in self.markers]
        values[~easy] = np.array(parsed, float)[codes]
        bad[~easy] = np.array([value is None for value in parsed], bool)[codes]
        return values, bad

    def _mark(self, name: str) -> str:
        """The column's decimal mark. Where all its cells are like 1,234, the other columns may tell."""
        if self.source.decimal:
            return self.source.decimal
        cells, sheet = self.sheet.columns[name], self.sheet
        if mark := self._shown_mark(cells[:_GLANCE]) or self._shown_mark(cells):
            self.findings.habits.setdefault("decimal", mark)
            return mark
        unclear = _matches(cells, _UNCLEAR) if _marked(cells).any() else np.zeros(1, bool)
        if not unclear.any():
            return "."
        row = int(unclear.argmax())
        text = cells[row].as_py().strip()
        seen = "," if "," in text else "."
        if mark := self._sheet_mark or self.findings.habits.get("decimal"):
            return mark
        if seen == "." and sheet.separator in (",", None):
            return seen
        if sheet.separator == "," or _matches(cells, r"^\s*-?[1-9]\d{0,2}\s*$").any():
            raise sheet.fault(
                row, name, f'the "{seen}" in {quoted(text)} may mark decimals or thousands. '
                "Give the decimal mark, as data.decimal=. or data.decimal=,"
            )  # fmt: skip
        if seen == "," or sheet.separator == ";":
            self.findings.warnings.append(
                f'{sheet.name}, column {quoted(name)}: the "{seen}" in {quoted(text)} was read as the decimal mark. '
                "If it marks thousands, set data.decimal."
            )
        return seen

    @cached_property
    def _sheet_mark(self) -> str | None:
        columns = [cells[:_GLANCE] for cells in self.sheet.columns.values() if cells.type == pa.string()]
        marks = {self._shown_mark(cells) for cells in columns} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _shown_mark(self, cells: Cells) -> str | None:
        """The decimal mark of most of the cells that can be read in only one way."""
        marked = cells.filter(_marked(cells))
        texts = marked.filter(~_matches(marked, _UNCLEAR))[:100].to_pylist()
        texts = [text for text in texts if text.strip().casefold() not in self.markers]
        point, comma = (sum(parse_number(text, mark) is not None for text in texts) for mark in ".,")
        return "," if comma > point else "." if point else None


def _marks_swapped(cells: pa.Array) -> pa.Array:
    """Points for commas and commas for points, in one pass over the bytes."""
    present, offsets, text = cells.buffers()
    swapped = pa.py_buffer(bytes(text or b"").translate(bytes.maketrans(b".,", b",.")))
    return pa.Array.from_buffers(cells.type, len(cells), [present, offsets, swapped], offset=cells.offset)


def _marked(cells: Cells) -> np.ndarray:
    return _mask(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))


def _matches(cells: Cells | pa.Array, pattern: str) -> np.ndarray:
    return _mask(pc.match_substring_regex(cells, pattern))


def _mask(flags: Cells | pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)
