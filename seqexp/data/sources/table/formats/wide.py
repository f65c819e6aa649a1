"""`data.layout=wide`: a row for each series, which is turned into a row for each step."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqexp.base.plain_text import listing, natural, quoted
from seqexp.data.sources.files import check_size
from seqexp.data.sources.table.cells.numbers import Numbers, is_typed_number, parse_number
from seqexp.data.sources.table.cells.words import read_ids
from seqexp.data.sources.table.formats import calendar
from seqexp.data.sources.table.formats.layout import SEPARATORS, SPACES, Layout, Row, given_separator, is_value, parse
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, Sheet, fold
from seqexp.errors import UserError

VALUE, _SERIES, _TIME = "value", "(series)", "(header)"
_PERIOD = re.compile(r"\d{4}\W?[qwm]\d\d?|q\d\W?\d{4}|[a-z]{3,9}[-/ ]\d{4}|\d{4}-\d\d-\d\d.*", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")


class _Series(Layout):
    """The first lines of a text whose rows may have any length."""

    longest = 0

    @cached_property
    def header(self) -> Row | None:
        if self.source.header is not None:
            return next((self.bare(row) for row in self.rows if row.first + 1 == self.source.header), None)
        usual = np.median([row.used for row in self.sample] or [1])
        for row in map(self.bare, self.rows):
            later = [cell for cell in row.cells[row.used // 2 : row.used] if self.is_word(cell) or is_value(cell)]
            steps = bool(later) and not any(map(_is_number, later))
            if self.hits(row) or (row.used >= max(usual, 2) and (steps or self._counts_steps(row))):
                return row
            if sum(map(_is_number, row.cells)) > 1:
                break
        return None

    @cached_property
    def first_line(self) -> int:
        first = next((row.first for row in self.rows if not self.is_footer(row)), 0)
        return self.header.end if self.header else first

    @cached_property
    def width(self) -> int:
        return max(self.longest, len(self.header.cells) if self.header else 1)

    @cached_property
    def least(self) -> int:
        return 1

    def titles(self) -> tuple[list[str], list[str]]:
        titles = ((self.header.cells if self.header else []) + [""] * self.width)[: self.width]
        return titles, titles

    def is_footer(self, row: Row) -> bool:
        cells = row.cells
        sentence = self.separator == SPACES and sum(map(self.is_word, cells)) > sum(map(is_value, cells))
        total = re.fullmatch(r"(grand )?totals?\W*", cells[0] if cells else "", re.IGNORECASE)
        return bool(total) or sentence or row.is_comment or not any(map(_is_number, cells))

    def _counts_steps(self, row: Row) -> bool:
        """As 0,1,2 and 1990,1995,2000 do. A series may too, but then its id is like the next, or that counts too."""
        following = next((other for other in self.rows if other.first > row.first), row)
        ids = {re.sub(r"\d+", "0", line.cells[0]) for line in (row, following)}
        if self.is_word(row.cells[0]) and self.is_word(following.cells[0]) and len(ids) == 1:
            return False
        return _counts(row.cells[: row.used]) and (self.is_word(row.cells[0]) or not _counts(following.cells))


def _is_number(cell: str) -> bool:
    return any(parse_number(cell, mark) is not None for mark in ".,")


def _counts(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if _is_number(cell)]
    if len(numbers) < 3 or not all(cell.isdecimal() and len(cell) < 9 for cell in numbers):
        return False
    first = int(numbers[0])
    strides = set(np.diff(list(map(int, numbers))).tolist())
    if 30_000 < first < 55_000:  # days as Excel counts them
        return any(strides <= allowed for allowed in ({1, 3}, {7}, {28, 29, 30, 31}))
    if all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?", cell) for cell in numbers):
        return min(strides) > 0
    return len(strides) == 1 and (min(strides) > 0 if 1000 < first < 2200 else strides == {1} and first < 2)


def detect(name: str, raw: bytes, lines: list[str], source: TableSettings, wanted: list[str]) -> Layout:
    """The layout of a text with a series in each row. Its separator is the one that leaves the most cells whole."""

    def value_fraction(separator: str) -> float:
        rows = [row.cells for line in lines[-20:] for row in parse([line[:500]], separator) if row.used > 1]
        cells = [cell for row in rows for cell in row if cell]
        return sum(map(is_value, cells)) / (len(cells) + 10)

    separator = given_separator(lines, source) or max(SEPARATORS, key=value_fraction)
    layout = _Series(separator, lines, source, [title for title in wanted if fold(title) != VALUE])
    counts = [
        len(line.split()) if separator == SPACES else line.count(separator.encode()) + 1 for line in io.BytesIO(raw)
    ]
    layout.longest = max(counts)
    check_size(8 * layout.longest * len(counts), f"The {len(counts):,} rows of {name}, at the length of the longest,")
    return layout


def long_settings(source: TableSettings, sheet: Sheet) -> TableSettings:
    """The keys as they apply to the `sheet` that `as_steps` gave."""
    if source.layout == "calendar":
        return replace(source, time=_TIME, features=source.features or VALUE)
    if source.layout != "wide":
        return source
    keys = {
        key: [name if sheet.lookup(name) else sheet.aliases.get(name, name) for name in source.listed(key)]
        for key in ("features", "target", "categories")
    }
    features = keys.pop("features") or [VALUE]
    return replace(source, id=_SERIES, time=sheet.lookup(_TIME) or "none", features=features, **keys)  # type: ignore[arg-type]


def as_steps(sheets: list[Sheet], wanted: list[str]) -> list[Sheet]:
    """Each file's sheet with a row for each step."""
    source = sheets[0].source
    if source.layout not in ("wide", "calendar"):
        return sheets
    if source.listed("time"):
        raise UserError(f"With data.layout={source.layout}, the times are those of the header. Leave data.time out.")
    if source.layout == "calendar":
        return list(map(_by_period, sheets))
    return [_melted(sheet, wanted, f"{Path(sheet.files[0]).stem}/" if len(sheets) > 1 else "") for sheet in sheets]


def _by_period(sheet: Sheet) -> Sheet:
    """A calendar's cells, from the first period that has a value to the last."""
    sheet = calendar.with_hours_on_top(sheet)
    periods, times, kept = calendar.periods_of(sheet)
    values = values_of(sheet, periods, sheet.findings)
    dated = times[~np.isnan(values)]
    if not len(dated):
        raise UserError(f"{sheet.name} has no row with a number. Check data.separator and data.layout.")
    cells = np.flatnonzero((times >= dated.min()) & (times <= dated.max()))
    melted = replace(sheet, columns={name: sheet.columns[name] for name in kept}).keep(cells // len(periods))
    made = {_TIME: pa.chunked_array([times[cells]]), VALUE: pa.chunked_array([values[cells]])}
    return replace(melted, columns=melted.columns | made, unnamed=frozenset(), aliases={})


def _melted(sheet: Sheet, wanted: list[str], prefix: str) -> Sheet:
    """A sheet with the columns that are `wanted`, each row's series and time, and its `value`."""
    source, findings = sheet.source, sheet.findings
    ids = sheet.named("id")
    places = {
        name: sheet.find(name, "data") for name in wanted if name.isdecimal() and int(name[:9]) < len(sheet.columns)
    }
    found = [places.get(name) or sheet.lookup(name) for name in wanted if fold(name) != VALUE]
    kept = [name for name in found if name]
    steps, others = _steps(sheet, [name for name in sheet.columns if name not in ids + kept])
    dated = bool(source.time_format) or _are_times([name for name in steps if name not in sheet.unnamed], len(steps))
    steps = steps if dated else _in_order(steps, sheet)
    long = values_of(sheet, steps, findings).reshape(len(sheet), len(steps))
    present = ~np.isnan(long)
    filled = present.any(axis=1)
    if not filled.all():
        findings.notes.append(f"{sheet.name}: skipped {np.sum(~filled):,} rows that hold no value.")
        sheet, long, present = sheet.keep(filled), long[filled], present[filled]
    if not len(sheet):
        raise UserError(f"{sheet.name} has no row with a number. Check data.separator, data.id and data.layout.")
    first = [name for name in others[:1] if tells_apart(sheet, name)]
    names, codes = read_ids(sheet, ids or first) if ids or first else ([], np.arange(len(sheet)))
    if names and len(names) < len(sheet):
        row = int(np.setdiff1d(np.arange(len(sheet)), np.unique(codes, return_index=True)[1])[0])
        raise sheet.fault(row, (ids or first)[0], "an earlier row has this id. Name enough columns with data.id.")
    if left_out := [name for name in others if name not in (ids or first)]:
        findings.notes.append(f"{sheet.name}: left out, for they are no steps: {listing(left_out)}.")
    # Empty cells at a row's end are padding. So are those at its head, where the header says when it begins.
    inside = np.logical_or.accumulate(present[:, ::-1], axis=1)[:, ::-1]
    rows, at = np.nonzero(inside & np.logical_or.accumulate(present, axis=1) if dated else inside)
    series = pa.array(names or [f"{prefix}{row}" for row in range(len(sheet))]).take(codes[rows])
    made = {_SERIES: series, VALUE: pa.array(long[rows, at])} | ({_TIME: pa.array(steps).take(at)} if dated else {})
    melted = replace(sheet, columns={name: sheet.columns[name] for name in kept}).keep(rows)
    columns = melted.columns | {name: pa.chunked_array([cells]) for name, cells in made.items()}
    return replace(melted, columns=columns, unnamed=frozenset(), aliases=places)


def _steps(sheet: Sheet, names: list[str]) -> tuple[list[str], list[str]]:
    """The columns that are steps; and those on either side, which hold words or are not called as the steps are."""
    source = sheet.source
    numbers = Numbers(sheet)
    rows = np.arange(len(sheet))
    numbered = sum(bool(re.search(r"\d", name)) for name in names) > len(names) / 2
    if any(fold(name) == VALUE for name in names):
        raise UserError(f'{sheet.name} has a column "{VALUE}", as a table of steps has. Leave data.layout=wide out.')

    def is_other(name: str) -> bool:
        index = sheet.has_header and name in sheet.unnamed and name == next(iter(sheet.columns))
        called = not re.search(r"\d", name) if numbered else re.search(r"(\b|_)id$", name, re.IGNORECASE)
        return index or bool(called) or numbers.kind(name, rows).startswith("text")

    before = list(takewhile(is_other, names))
    after = list(takewhile(is_other, names[len(before) :][::-1]))[::-1]
    steps = names[len(before) : len(names) - len(after)]
    if not steps:
        raise UserError(f"{sheet.name} has no column of numbers for the steps. Check data.separator and data.layout.")
    if not sheet.has_header and source.id == "auto" and not source.target and len(steps) > 2 and len(sheet) > 3:
        head = values_of(sheet, steps[:3], Findings()).reshape(-1, 3)
        if (np.mean(head % 1 == 0, axis=0) > [0.99, 0.5, 0.5]).tolist() == [True, False, False]:
            sheet.findings.doubt(
                f"{sheet.name}: {quoted(steps[0])} holds whole numbers, unlike the columns after it. If it is an id or "
                "a label, name it with data.id or data.target. If it is the first step, set data.id=none."
            )
    return steps, before + after


def _in_order(steps: list[str], sheet: Sheet) -> list[str]:
    """By their numbers, where a pivot sorted them as text: d_1, d_10, d_2. Numbers that fall may be lags."""
    name, findings = sheet.name, sheet.findings
    rising = sorted(steps, key=natural)
    if steps == rising or len({re.sub(r"\d+", "0", step, count=1) for step in steps}) > 1:
        return steps
    if steps == sorted(steps):
        findings.notes.append(f"{name}: the steps are read in the order of their numbers: {listing(rising, 3)}.")
        return rising
    are_lags = steps == rising[::-1] and re.search(r"(?i)lag|-", steps[0])
    if not are_lags and sheet.source.time == "auto":
        findings.doubt(
            f"{name}: the steps are not in the order of their numbers: {listing(steps, 3)}. "
            "Sort the columns by time, or read them from left to right with data.time=none."
        )
    return steps


def values_of(sheet: Sheet, steps: list[str], findings: Findings) -> np.ndarray:
    """The numbers of these columns, row after row."""
    columns = [sheet.columns[name] for name in steps]
    kind = columns[0].type if len({cells.type for cells in columns}) == 1 else pa.float64()
    if not all(map(is_typed_number, columns)):
        columns, kind = [sheet.text(name) for name in steps], pa.string()
    cells = pa.chunked_array([chunk.cast(kind, safe=False) for column in columns for chunk in column.chunks], kind)
    rows, at = np.divmod(np.arange(len(cells)), len(steps))
    flat = replace(replace(sheet, columns={}).keep(rows), columns={VALUE: cells.take(at * len(sheet) + rows)})
    return Numbers(replace(flat, findings=findings)).read(VALUE)


def tells_apart(sheet: Sheet, name: str) -> bool:
    """Whether each row has its own value in this column."""
    cells = sheet.columns[name]
    return not pa.types.is_nested(cells.type) and len(cells.drop_null().unique()) == len(sheet)


def _are_times(titles: list[str], count: int) -> bool:
    """Whether all `count` steps have dates or years for titles. Numbers from 0 or 1 only count the steps."""
    times = len(titles) == count and all(is_value(title) or _PERIOD.fullmatch(title) for title in titles)
    return times and titles[0] not in ("0", "1")


def has_times_on_top(sheet: Sheet) -> bool:
    """Whether dates or years head the columns of numbers. They may have been taken for a first row of data."""
    if len(sheet.columns) < 3:
        return False
    last = list(sheet.columns)[-4:]
    if sheet.has_header:
        titles = [name for name in sheet.columns if _is_date(name) or _YEAR.fullmatch(name)]
        return len(titles) >= max(3, 0.6 * len(sheet.columns))
    if len(sheet) < 2:
        return False
    top, below = ([str(sheet.columns[name][row].as_py()).strip() for name in last] for row in (0, 1))
    if all(map(_is_date, top[-2:])):
        return not any(map(_is_date, below[-2:]))
    return all(map(_YEAR.fullmatch, top[-3:])) and _counts(top[-3:]) and not any(map(_YEAR.fullmatch, below[-3:]))


def _is_date(cell: str) -> bool:
    return bool(_PERIOD.fullmatch(cell)) or (is_value(cell) and not _is_number(cell))
