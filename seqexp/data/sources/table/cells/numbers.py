"""Cells to numbers, in any spelling that has one meaning."""

from __future__ import annotations

import math
import re
import unicodedata
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import listing, override, quoted
from seqexp.data.sources.table.cells.markers import likely_markers
from seqexp.data.sources.table.sheet import Cells, Sheet, distinct, mask, matches
from seqexp.errors import UserError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "nat"})
_LARGEST, _BAD = 1e100, 1e200  # the squares of larger numbers would overflow in scaling
_SAMPLE_ROWS, _MOST_MARKERS = 1000, 50
_UNCLEAR = r"^\s*[-+−(]?[1-9]\d{0,2}[.,]\d{3}[-)]?\s*$"
_NUMERAL = r"^[-+−–(]?[.,]?\p{Nd}[\p{Nd}\p{Zs}.,'’]*([eEdD][-+]?\d+)?[-)]?$|^(?i:true|false)$"
_SPELLING = r"[-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{1} '’]\d{{3}})+|(?=[{0}]\d))(?:[{0}]\d*)?(?:[eEdD][-+]?\d+)?"
_SPELLINGS = {marks[0]: re.compile(_SPELLING.format(*marks), re.ASCII) for marks in (".,", ",.")}


def parse_number(text: str, mark: str) -> float | None:
    """The number that `text` spells with this decimal mark, if any."""
    if not text.isascii():
        digits = (unicodedata.normalize("NFKC", char) if char.isspace() or char >= "\uff00" else char for char in text)
        text = "".join(digits).replace("−", "-").replace("–", "-")
    text = text.strip().lower()
    if text in ("true", "false"):
        return float(text == "true")
    if text[:1] + text[-1:] == "()" or text.endswith("-"):  # as accountants write a negative number
        text = "-" + text[:-1].removeprefix("(")
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^-+\ded{mark}]", "", text).replace(mark, ".").replace("d", "e"))


def is_typed_number(cells: Cells) -> bool:
    """Whether the column came as numbers or booleans, and needs no parsing."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(cells.type) for test in tests)


class Numbers:
    """Reads the numbers of one sheet. `report` tells what was wrong in all the columns that `collect` read."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.source, self.findings = sheet, sheet.source, sheet.findings
        self.markers = MISSING | {marker.strip().casefold() for marker in self.source.listed("missing")}
        self.bad: dict[str, str] = {}  # each text that is no number, with the complaint about its first cell
        self.far: dict[str, list[float]] = {}  # each column that was read, with its likely markers

    def kind(self, name: str, rows: np.ndarray) -> str:
        """What the column holds in these rows: "numbers", "nothing", "text", or "text and numbers"."""
        cells = self.sheet.columns[name]
        if is_typed_number(cells):
            return "nothing" if np.isnan(self._floats(name)[rows]).all() else "numbers"
        if cells.type != pa.string():
            return "text"
        for chosen in (rows[:_SAMPLE_ROWS], rows):  # a sample settles a column of numbers
            texts, counts = pc.value_counts(cells[: chosen[-1] + 1].take(chosen).drop_null()).flatten()
            texts, counts = pc.utf8_trim_whitespace(texts), counts.to_numpy()
            present = ~mask(pc.is_in(pc.utf8_lower(texts), pa.array(self.markers)))
            number = present & matches(texts, _NUMERAL) & ~matches(texts, r"^\d+\.\d\d?\.\d|\.\d+\.\d\d?$")  # dates
            word = present & ~number
            if number.any() and (counts[number].sum() >= counts[word].sum() or number.sum() >= word.sum()):
                return "numbers"
        measures = matches(texts, r"^[^\pL\d]{0,3}\d[\d.,]*\s?[^\d]{0,8}$")  # as in 21.5 °C, or $3
        return "text and numbers" if (measures & present).any() else "text" if word.any() else "nothing"

    def read(self, name: str) -> np.ndarray:
        """The column as floats, NaN where one is missing."""
        values = self.collect(name)
        self._refuse_bad_cells()
        return values

    def collect(self, name: str) -> np.ndarray:
        """As `read`, but a bad cell is NaN until `report` refuses it."""
        cells = self.sheet.columns[name]
        if cells.type != pa.string() and not is_typed_number(cells):
            raise self.sheet.fault(0, name, f"it holds {cells.type}, not numbers. Choose another column.")
        values = self._floats(name)
        if max(np.fmax.reduce(values), -np.fmin.reduce(values)) > _LARGEST:
            rows = np.flatnonzero(np.abs(values) > _LARGEST)
            if (self.source.features or self.source.target) and self.kind(name, np.arange(len(cells))) == "text":
                cure = override("categories", [*self.source.listed("categories"), name])
                cure = "task=classification" if name in map(self.sheet.lookup, self.source.listed("target")) else cure
                raise self.sheet.fault(rows[0], name, f"it holds words, not numbers. To read them, set {cure}.")
            texts, codes = distinct(pc.utf8_trim_whitespace(self.sheet.text(name).take(rows)))
            firsts = rows[np.unique(codes, return_index=True)[1]]
            for text, row in zip(texts[: _MOST_MARKERS + 1].to_pylist(), firsts, strict=False):
                large = re.fullmatch(r"[-+]?(inf|infinity|[\d.,]+e\+?\d{3,})", text, re.IGNORECASE)
                problem = "is not a finite number of a usable size" if large else "is not a number"
                if not large and any(parse_number(text, mark) is not None for mark in ".,"):
                    problem += f' with the decimal mark "{self._mark(name)}". Correct it, or set data.decimal'
                self.bad.setdefault(text, str(self.sheet.fault(row, name, f"{quoted(text)} {problem}.")))
            values[rows] = np.nan
        self.far[name] = likely_markers(values)
        return values

    def report(self) -> None:
        """Refuse the bad cells, or else warn of likely markers: either in one message, with one cure."""
        self._refuse_bad_cells()
        found = [(name, value, repr(value).removesuffix(".0")) for name in self.far for value in self.far[name]]
        marked = {value for _, value, _ in found}
        real = {v for name, far in self.far.items() for v in marked - set(far) if v in self._floats(name)}
        if texts := [f"{name}={text}" if value in real else text for name, value, text in found]:
            texts = list(dict.fromkeys(self.source.listed("missing") + texts))
            self.findings.warnings.append(
                f"{self.sheet.name}: far from the other values of {listing([*dict.fromkeys(n for n, *_ in found)])} "
                f"lies {', '.join(dict.fromkeys(text for *_, text in found))}. If it stands for no reading, "
                f"set {override('missing', texts if texts[1:] else texts[0])}."
            )

    def _refuse_bad_cells(self) -> None:
        # A number in the other decimal mark is no marker: as one, it would take its equals with it.
        texts = [t for t, why in self.bad.items() if t.isprintable() and len(t) < 200 and "data.decimal" not in why]
        missing = f", or read them as missing with {override('missing', self.source.listed('missing') + texts)}"
        cure = f"Correct such cells{missing if texts else ''}."
        if len(self.bad) > _MOST_MARKERS:
            cure = "There are many more. Correct them, or leave the column out with data.features."
        if self.bad:
            raise UserError("\n".join([*list(self.bad.values())[: 5 if "many more" in cure else None], cure]))

    def _floats(self, name: str) -> np.ndarray:
        """The values: NaN for a marker, and `_BAD` for any other cell that is no number."""
        cells = self.sheet.columns[name]
        grouped: list[str] = []
        mark = self._mark(name) if cells.type == pa.string() else "."
        values = np.concatenate([self._chunk(chunk, mark, grouped) for chunk in cells.chunks])
        for marker in (marker.removeprefix(f"{name}=").strip() for marker in self.source.listed("missing")):
            spelled = [parse_number(marker, decimal) for decimal in (".," if "," in marker else ".")]
            for value in [float(marker)] if re.fullmatch(r"[-+]?inf(inity)?", marker, re.I) else spelled:
                single = cells.type == pa.float32() and value is not None and abs(value) < 3e38
                values[values == (float(np.float32(value)) if single else value)] = np.nan
        if grouped and not self.source.decimal and all(re.match(_UNCLEAR, text) for text in grouped):
            self._doubt(name, grouped[0], mark, f'since other numbers have the decimal mark "{mark}"')
        return values

    def _chunk(self, cells: pa.Array, mark: str, grouped: list[str]) -> np.ndarray:
        """PyArrow converts plain numbers, and we the other cells. Those with a thousands mark go to `grouped`."""
        plain = cells if mark == "." else pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
        with suppress(pa.ArrowInvalid):
            plain[:20].cast(pa.float64(), safe=False)  # a cast that fails is slow, so try a little first
            return plain.cast(pa.float64(), safe=False).to_numpy(False)
        plain = pc.utf8_trim_whitespace(plain)
        easy = matches(plain, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        values = pc.if_else(easy, plain, None).cast(pa.float64()).to_numpy(False, writable=True)
        rest, codes = distinct(pa.chunked_array([cells.filter(~easy)]))
        texts = ["" if text.strip().casefold() in self.markers else text for text in rest.to_pylist()]
        grouped += [text for text in texts if ".,".replace(mark, "") in text]
        parsed = [parse_number(text, mark) if text else math.nan for text in texts]
        values[~easy] = np.array([_BAD if value is None else value for value in parsed], float)[codes]
        return values

    def _mark(self, name: str) -> str:
        """The column's decimal mark. Where all its cells are like 1,234, the other columns may tell."""
        cells, sheet = self.sheet.columns[name], self.sheet
        if self.source.decimal:
            return self.source.decimal
        if mark := self._shown_mark(cells[:_SAMPLE_ROWS]) or self._shown_mark(cells):
            self.findings.dialect.setdefault("decimal", mark)
            return mark
        if not _marked(cells).any():
            return "."
        unclear = matches(cells, _UNCLEAR)
        if not unclear.any():
            return "."
        row = int(unclear.argmax())
        text = cells[row].as_py().strip()
        seen = "," if "," in text else "."
        mark = self._sheet_mark or self.findings.dialect.get("decimal")
        if mark or (seen == "." and sheet.separator in (",", None)):
            return mark or seen
        if sheet.separator == "," or matches(cells, r"^\s*-?[1-9]\d{0,2}\s*$").any():
            cure = "Give the decimal mark, as data.decimal=. or data.decimal=,"
            raise sheet.fault(row, name, f'the "{seen}" in {quoted(text)} may mark decimals or thousands. {cure}')
        if seen == "," or sheet.separator == ";":
            self._doubt(name, text, seen, f'though the "{seen}" may mark thousands')
        return seen

    def _doubt(self, name: str, text: str, mark: str, why: str) -> None:
        read = f"{quoted(text)} was read as {parse_number(text, mark):g}, {why}"
        warning = f"{self.sheet.name}, column {quoted(name)}: {read}. data.decimal confirms or corrects that."
        if warning not in self.findings.warnings:
            self.findings.warnings.append(warning)

    @cached_property
    def _sheet_mark(self) -> str | None:
        marks = {
            self._shown_mark(cells[:_SAMPLE_ROWS]) for cells in self.sheet.columns.values() if cells.type == "string"
        }
        return (marks - {None}).pop() if len(marks - {None}) == 1 else None

    def _shown_mark(self, cells: Cells) -> str | None:
        """The decimal mark of most of the cells that can be read in only one way."""
        marked = cells.filter(_marked(cells))
        texts = marked.filter(~matches(marked, _UNCLEAR))[:100].to_pylist()
        texts = [text for text in texts if text.strip().casefold() not in self.markers]
        point, comma = (sum(parse_number(text, mark) is not None for text in texts) for mark in ".,")
        return "," if comma > point else "." if point else None


def _marked(cells: Cells) -> np.ndarray:
    return mask(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
