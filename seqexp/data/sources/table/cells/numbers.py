"""Columns of numbers: their decimal mark, their unit, and the cells that stand for no value."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import override, quoted
from seqexp.data.sources.table.cells.markers import MISSING, NO_NUMBER, Markers
from seqexp.data.sources.table.cells.numerals import (
    CURRENCY,
    is_currency,
    other_mark,
    parse_cells,
    parse_number,
    parse_quantity,
)
from seqexp.data.sources.table.cells.words import are_answers, is_loose
from seqexp.data.sources.table.sheet import Cells, Sheet, distinct, mask, matches
from seqexp.errors import UserError

_LARGEST, _BAD = 1e100, 1e200  # the squares of larger numbers would overflow in scaling
_SAMPLE_ROWS, _MOST_MARKERS = 1000, 50
_UNCLEAR = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}([^\d.,eE]\D*)?$"
_NUMERAL = r"^[-+−–(]?[.,]?\p{Nd}[\p{Nd}\p{Zs}.,'’]*([eEdD][-+]?\d+)?[-)]?$|^(?i:true|false)$"
_ACCOUNTING_ZERO = rf"^\s*({CURRENCY}\s*-\s*|-\s*{CURRENCY}\s*|-   )$"  # as Excel's accounting formats show 0
_TRUTHS = {"true": 1, "false": 0}
_ANSWERS = {"yes": 1, "y": 1, "no": 0, "n": 0}


def is_typed_number(cells: Cells) -> bool:
    """Whether the column came as numbers or booleans, and needs no parsing."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(cells.type) for test in tests)


class Numbers:
    """Reads the numbers of one sheet. `report` tells what was wrong in all the columns that `collect` read.

    Without `has_keys`, no `data` key reaches this sheet, so a bad cell's only cure is to correct it.
    """

    def __init__(self, sheet: Sheet, has_keys: bool = True) -> None:
        self.has_keys = has_keys
        self.sheet, self.source, self.findings = sheet, sheet.source, sheet.findings
        self.markers = Markers(sheet)
        self.absent = MISSING | {marker.strip().casefold() for marker in self.source.listed("missing")}
        self.bad: dict[str, str] = {}  # each text that is no number, with the complaint about its first cell
        self.units: dict[str, str] = {}  # of each column that was read and has one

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
            present = ~self._is_absent(texts)
            number = present & matches(texts, _NUMERAL) & ~matches(texts, r"^\d+\.\d\d?\.\d|\.\d+\.\d\d?$")  # dates
            measure = present & ~number & matches(texts, r"^\D{0,6}\d[\d.,'’\pZ]*\D{0,14}$")
            if measure.any() and _are_quantities(texts.filter(measure)[:200].to_pylist()) and is_loose(self.sheet):
                number |= measure
            word = present & ~number
            if (
                word.any()
                and len(texts) < 50
                and are_answers(texts.filter(present).to_pylist())
                and is_loose(self.sheet)
            ):
                return "text"
            if number.any() and (counts[number].sum() >= counts[word].sum() or number.sum() >= word.sum()):
                return "numbers"
        measures = matches(texts, r"^[^\pL\d]{0,3}\d[\d.,]*\s?[^\d]{0,8}$")  # as in 2 kg beside 500 g
        return "text and numbers" if (measures & present).any() else "text" if word.any() else "nothing"

    def read(self, name: str) -> np.ndarray:
        """The column as floats, NaN where one is missing. No marker is looked for."""
        values = self._checked(name)
        self._refuse_bad_cells()
        return values

    def collect(self, name: str) -> np.ndarray:
        """As `read`, less the markers that are found. A bad cell is NaN until `report` refuses it."""
        values = self._checked(name)
        self.markers.remove(name, values)
        return values

    def report(self) -> None:
        """Refuse the bad cells of all the columns in one message, with one cure. Record the markers."""
        self.markers.report()
        self._refuse_bad_cells()

    def _checked(self, name: str) -> np.ndarray:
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
                self.bad.setdefault(text, str(self.sheet.fault(row, name, self._problem(name, text))))
            values[rows] = np.nan
        return values

    def _problem(self, name: str, text: str) -> str:
        if re.fullmatch(r"[-+]?(inf|infinity|[\d.,]+e\+?\d{3,})", text, re.IGNORECASE):
            return f"{quoted(text)} is not a finite number of a usable size."
        if self.sheet.columns[name].type == pa.string():
            mark = self._mark(name)
            if parse_quantity(text, mark) and name in self.units:
                return f"{quoted(text)} is not in {quoted(self.units[name])}, as most of the column is."
            if not parse_quantity(text, mark) and parse_number(text, other_mark(mark)) is not None:
                cure = " Correct it, or set data.decimal." if self.has_keys else ""
                return f'{quoted(text)} is not a number with the decimal mark "{mark}".{cure}'
        return f"{quoted(text)} is not a number."

    def _refuse_bad_cells(self) -> None:
        if self.bad and not self.has_keys:
            raise UserError("\n".join([*list(self.bad.values())[:5], "Correct such cells, or leave them empty."]))
        # A number in the other decimal mark is no marker: as one, it would take its equals with it.
        texts = [t for t, why in self.bad.items() if t.isprintable() and len(t) < 200 and "data.decimal" not in why]
        markers = self.source.listed("missing") + list(map(str, self.markers.as_setting())) + texts
        missing = f", or read them as missing with {override('missing', markers)}"
        cure = f"Correct such cells{missing if texts else ''}."
        if len(self.bad) > _MOST_MARKERS:
            cure = "There are many more. Correct them, or leave the column out with data.features."
        if self.bad:
            raise UserError("\n".join([*list(self.bad.values())[: 5 if "many more" in cure else None], cure]))

    def _is_absent(self, texts: pa.Array) -> np.ndarray:
        texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
        return mask(pc.is_in(texts, pa.array(self.absent))) | matches(texts, NO_NUMBER)

    def _floats(self, name: str) -> np.ndarray:
        """The values: NaN for a marker of `data.missing`, and `_BAD` for any other cell that is no number."""
        cells = self.sheet.columns[name]
        mark = self._mark(name) if cells.type == pa.string() else "."
        values = np.concatenate([_plain_numbers(chunk, mark) for chunk in cells.chunks])
        if cells.type == pa.string() and len(rows := np.flatnonzero(values == _BAD)):
            values[rows] = np.nan
            texts, codes = distinct(cells.take(rows))
            present = ~self._is_absent(texts)[codes]
            if present.any():
                self._fill_spelled(name, mark, values, rows[present], texts, codes[present])
        for marker in (marker.removeprefix(f"{name}=").strip() for marker in self.source.listed("missing")):
            spelled = [parse_number(marker, decimal) for decimal in (".," if "," in marker else ".")]
            for value in [float(marker)] if re.fullmatch(r"[-+]?inf(inity)?", marker, re.I) else spelled:
                single = cells.type == pa.float32() and value is not None and abs(value) < 3e38
                values[values == (float(np.float32(value)) if single else value)] = np.nan
        return values

    def _fill_spelled(
        self, name: str, mark: str, values: np.ndarray, rows: np.ndarray, texts: pa.Array, codes: np.ndarray
    ) -> None:
        """Write into `values` the `rows` that are no plain numbers. `codes` gives each one's place among `texts`."""
        parsed, units, digits = parse_cells(texts, mark)
        parsed[matches(texts, _ACCOUNTING_ZERO)] = 0
        is_yes_or_no = np.isnan(parsed).all() and np.isin(values[~np.isnan(values)], (0, 1)).all()
        words = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
        for word, value in (_TRUTHS | _ANSWERS if is_yes_or_no else _TRUTHS).items():
            parsed[mask(pc.equal(words, word))] = value
        values[rows] = np.nan_to_num(parsed, nan=_BAD, posinf=_BAD, neginf=_BAD)[codes]
        if units.any():
            self._keep_one_unit(name, values, rows, *distinct(pa.chunked_array([pa.array(units).take(codes)])))
        grouped = mask(pc.match_substring(digits, other_mark(mark))) & ~np.isnan(parsed)
        if grouped[codes].any():
            self._decide("thousands", other_mark(mark))
            in_doubt = rows[grouped[codes]]
            others = np.abs(np.delete(values, in_doubt))
            # Beside 1,5 and 2,5, a lone 1.234 is as likely to be a slip of the finger.
            is_lone = matches(texts.filter(grouped), _UNCLEAR).all() and not np.any(others >= 100)
            if is_lone and not any(self._given) and self._shown_mark(self.sheet.columns[name]):
                self._doubt_mark(name, int(in_doubt[0]))

    def _keep_one_unit(
        self, name: str, values: np.ndarray, rows: np.ndarray, units: pa.Array, codes: np.ndarray
    ) -> None:
        """Mark as bad the values that are not in the column's usual unit. 0 is the same in each."""
        names = ["", *units.to_pylist()]
        own = np.zeros(len(values), int)
        own[rows] = np.array([names.index(unit) for unit in names[1:]])[codes]
        counted = (np.abs(values) < _BAD) & (values != 0)
        # A ledger has its currency on some rows only; and s and d may be flags.
        if all(is_currency(unit) or unit in ("", "s", "d") for unit in names):
            counted &= own > 0
        usual = np.bincount(own[counted], minlength=1).argmax()
        values[counted & (own != usual)] = _BAD
        if usual:
            self.units[name] = names[usual]

    @cached_property
    def _given(self) -> tuple[str | None, str | None]:
        """`data.decimal` and `data.thousands`. A later file's own cells win over what training showed."""
        trained = self.findings.dialect.get("decimal")
        if trained and self._sheet_mark not in (None, trained) and self.source.decimal in (None, trained):
            return None, None
        return self.source.decimal, self.source.thousands

    def _mark(self, name: str) -> str:
        """The column's decimal mark. Where all its cells are like 1,234, the other columns may tell."""
        cells = self.sheet.columns[name]
        decimal, thousands = self._given
        if decimal and decimal != thousands:
            return decimal
        mark = self._shown_mark(cells[:_SAMPLE_ROWS]) or self._shown_mark(cells)
        if mark is None:
            unclear = matches(cells, _UNCLEAR) if _marked(cells).any() else np.zeros(1, bool)
            if not unclear.any():
                return "."
            row = int(unclear.argmax())
            mark = self._unclear_mark(cells, cells[row].as_py())
            if mark is None:
                self._doubt_mark(name, row)
                return "."
        self.findings.dialect.setdefault("decimal", self._sheet_mark or mark)
        self._decide("decimal", mark)
        return mark

    def _unclear_mark(self, cells: Cells, example: str) -> str | None:
        """The decimal mark of a column in which every cell that has a mark is like the `example`, 1,382."""
        seen = "," if "," in example else "."
        separator, thousands = self.sheet.separator, self._given[1]
        if thousands:
            return other_mark(seen) if seen == thousands else seen
        elsewhere = self._sheet_mark or self.findings.dialect.get("decimal")
        if elsewhere == other_mark(seen):
            return elsewhere
        # Decimals would leave 987 as 987,000, or else some 1,380 as 1,38.
        beside_whole = (matches(cells, r"^[^-\d]*[1-9]\d{0,2}\D*$") & ~matches(cells, r"^\s*9{2,3}\s*$")).any()
        if seen == "." and separator in (",", None):  # as programs write decimals, so it takes more to doubt them
            is_padded = len(cells) >= 10 and matches(cells, r"\.\d\d0").any()
            return None if beside_whole and (is_padded or re.search(CURRENCY, example)) else "."
        if elsewhere:
            return None if beside_whole and self._sheet_mark else elsewhere
        if seen == "," and (
            (separator == "," and (beside_whole or self._has_american_dates)) or re.search("[$£¥₹]", example)
        ):
            return "."
        return "." if seen == "." and separator != ";" and not beside_whole else None

    def _doubt_mark(self, name: str, row: int) -> None:
        text = self.sheet.columns[name][row].as_py().strip()
        seen = "," if "," in text else "."
        problem = (
            f'the "{seen}" in {quoted(text)} may mark thousands or decimals. '
            f"Say which, with {override('thousands', seen)} or {override('decimal', seen)}."
        )
        self.findings.doubt(str(self.sheet.fault(row, name, problem)))

    def _decide(self, key: str, mark: str) -> None:
        """Where columns differ, no one mark is the file's, and each column goes on showing its own."""
        self.findings.decide(key, mark if self.findings.decided.get(key, mark) == mark else None)

    @cached_property
    def _has_american_dates(self) -> bool:
        """Where the month comes before the day, a comma marks thousands."""
        texts = (cells for cells in self.sheet.columns.values() if cells.type == pa.string())
        return any(matches(cells[:_SAMPLE_ROWS], r"^(0?[1-9]|1[0-2])/(1[3-9]|[23]\d)/\d\d").any() for cells in texts)

    @cached_property
    def _sheet_mark(self) -> str | None:
        texts = (cells for cells in self.sheet.columns.values() if cells.type == pa.string())
        marks = {self._shown_mark(cells[:_SAMPLE_ROWS]) for cells in texts} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _shown_mark(self, cells: Cells) -> str | None:
        """The decimal mark of most of the cells that can be read in only one way."""
        marked = cells.filter(_marked(cells))
        texts = marked.filter(~matches(marked, _UNCLEAR))[:30].to_pylist()
        texts = [text for text in texts if text.strip().casefold() not in self.absent]
        readable = Counter((bool(parse_quantity(text, ".")), bool(parse_quantity(text, ","))) for text in texts)
        point, comma = readable[True, False], readable[False, True]
        return "," if comma > point else "." if point else None


def _plain_numbers(cells: pa.Array, mark: str) -> np.ndarray:
    """The numbers that PyArrow converts, NaN for an empty cell, and `_BAD` for the others."""
    plain = cells if mark == "." else pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    with suppress(pa.ArrowInvalid):
        plain[:20].cast(pa.float64(), safe=False)  # a cast that fails is slow, so try a little first
        return plain.cast(pa.float64(), safe=False).to_numpy(False)
    plain = pc.utf8_trim_whitespace(plain)
    easy = pc.match_substring_regex(plain, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    return pc.if_else(easy, plain, str(_BAD)).cast(pa.float64()).to_numpy(False)


def _are_quantities(texts: list[str]) -> bool:
    """Whether nearly all are amounts of money, or numbers in one unit. Seats such as 12A and 12C are not."""
    found = [parse_quantity(text, ".") or parse_quantity(text, ",") for text in texts]
    units = {"$" if is_currency(quantity[1]) else quantity[1] for quantity in found if quantity} - {""}
    return len(units) < 2 and found.count(None) <= len(found) // 10


def _marked(cells: Cells) -> np.ndarray:
    return mask(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
