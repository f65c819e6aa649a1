"""Which columns tell a table's series apart."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import listing, override, quoted
from seqexp.data.sources.table.cells.times import CLOCK, read_times
from seqexp.data.sources.table.sheet import Cells, Findings, Sheet, all_match, as_floats, fold, matches, naming
from seqexp.data.time.intervals import ticks
from seqexp.errors import UserError

_SAMPLE_ROWS, _MOST_CANDIDATES = 30_000, 30
_ID = r"(?i:(\b|_)id)$|[a-z](Id|ID)$|^(?i:id)[_ ]"
_MEASURE = r"^\W{0,3}\d[\d.,]*[.,]\d+\s?[%kKM)€]?\s*$"
_ID_TYPES = (pa.types.is_string, pa.types.is_integer, pa.types.is_floating)
_THING = (
    r"(series|sequence|seq|store|shop|item|sku|product|part|unit|engine|machine|device|station|site|plant"
    r"|customer|user|patient|subject|participant|run|trial|episode|session|ticker|symbol|country|region|city|dept"
    r"|batch|lot)"
    r"(name|code|key|no|nr|nbr|num|number|id)?"
)
_OF_THE_TIME = r"year|yr|season|quarter|month|week|(week)?day|hour|hr|minute|period"
_CALENDAR = r"(?i:(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)" + (
    r"(s|r|rs|t|day|sday|nesday|rsday|urday|uary|ruary|ch|il|e|y|ust|tember|ober|ember)?|q[1-4])"
)


def find_ids(sheet: Sheet) -> list[str]:
    """The fewest columns that leave each series with one row a time, or else one that is called an id and acts so."""
    time = sheet.named("time")
    candidates = _candidates(sheet, time)
    if not candidates:
        return []
    rows = _Rows(sheet, time, candidates)
    if rows.repeats([], by_file=True) > max(2, 0.01 * len(rows)):
        return _for_repeated_times(rows)
    return _for_single_times(rows)


def is_unique_by_id(sheet: Sheet, time: str) -> bool:
    """Whether the ids that are given, or some that could be found, leave each series with one row a `time`."""
    candidates = _candidates(sheet, [time]) if sheet.source.id == "auto" else sheet.named("id")
    rows = _Rows(sheet, [time], candidates)
    if sheet.source.id != "auto":
        return rows.is_unique(candidates, by_file=not candidates)
    is_panel = any(rows.is_full([name]) and rows.in_blocks(name) for name in candidates)
    return is_panel or rows.is_unique(rows.likely, by_file=True)


def has_a_row_a_day(sheet: Sheet, date: str) -> bool:
    """Whether the ids that are given, or columns that are called so, leave each series with one row on each date."""
    if sheet.source.id != "auto":
        ids = sheet.named("id")
    else:
        ids = [name for name in _candidates(sheet, [date]) if _is_called_an_id(name)]
    if not ids:
        return False
    with suppress(UserError):  # it is reported when the steps are made
        rows = _Rows(sheet, [date], ids)
        return rows.is_full(list(rows.codes))
    return False


def _is_called_an_id(name: str) -> bool:
    return bool(re.search(_ID, name) or re.fullmatch(_THING, fold(name)))


def _candidates(sheet: Sheet, time: list[str]) -> list[str]:
    """The columns of words or whole numbers that are filled on nearly every row, and have no other role."""
    source = sheet.source
    inputs = set(source.listed("features")) - set(source.listed("categories"))
    taken = {*time, *map(sheet.lookup, [*inputs, *source.listed("target", "known")])}
    found = []
    for name, cells in sheet.columns.items():
        is_sparse = cells.null_count >= 0.05 * len(sheet)
        if name in taken or is_sparse or not any(test(cells.type) for test in _ID_TYPES):
            continue
        if re.fullmatch(_OF_THE_TIME, fold(name)):
            continue
        numbers = as_floats(cells[:1000])
        is_measure = (
            matches(cells[:200].cast(pa.string()), _MEASURE).mean() > 0.5
            if numbers is None
            else np.any(numbers % 1 > 0)
        )
        if not is_measure and (_is_called_an_id(name) or not all_match(cells, f"{_CALENDAR}|{CLOCK}")):
            found.append((not _is_called_an_id(name), _holds_numbers(cells), name))
    return [name for *_, name in sorted(found, key=lambda entry: entry[:2])][:_MOST_CANDIDATES]


class _Rows:
    """A sheet's rows in the order of time, with codes for the candidates' values. Of many, three spans of time."""

    def __init__(self, sheet: Sheet, time: list[str], candidates: list[str]) -> None:
        self.sheet, self.time = sheet, time
        times = np.arange(len(sheet))
        if time:
            unseen = Findings(dialect=dict(sheet.findings.dialect))  # the steps are made later, and report their own
            times = ticks(read_times(replace(sheet, findings=unseen), time).times)
        rows = np.arange(len(sheet))
        if len(sheet) > 3 * _SAMPLE_ROWS:
            part = _SAMPLE_ROWS / len(sheet)
            edges = np.quantile(times[::37], [part, 0.5 - part / 2, 0.5 + part / 2, 1 - part], method="nearest")
            rows = np.flatnonzero(
                (times <= edges[0]) | ((times >= edges[1]) & (times <= edges[2])) | (times >= edges[3])
            )
        self.rows = rows[np.argsort(times[rows], kind="stable")]
        self.times = times[self.rows]
        self.files = np.searchsorted(sheet.starts, self.rows, side="right")
        codes = {name: _codes(sheet.columns[name].take(self.rows)) for name in candidates}
        self.codes = {name: own for name, own in codes.items() if name in sheet.named("id") or _repeats(own)}

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def likely(self) -> list[str]:
        """The candidates that are called an id or hold words. Other whole numbers may well be readings."""
        columns = self.sheet.columns
        return [name for name in self.codes if _is_called_an_id(name) or not _holds_numbers(columns[name])]

    def series(self, names: list[str], by_file: bool = False) -> np.ndarray:
        """Each row's series, if these columns were the id."""
        series = self.files if by_file else np.zeros(len(self), int)
        for name in names:
            series = np.unique(series * len(self) + self.codes[name], return_inverse=True)[1]
        return series

    def distances(self, names: list[str], by_file: bool = False) -> np.ndarray:
        """The times from each row to the next of its series."""
        series = self.series(names, by_file)
        order = np.argsort(series, kind="stable")
        return np.diff(self.times[order])[np.diff(series[order]) == 0]

    def repeats(self, names: list[str], by_file: bool = False) -> int:
        """How many rows repeat a time of their series."""
        return int(np.count_nonzero(self.distances(names, by_file) == 0))

    def is_unique(self, names: list[str], by_file: bool = False) -> bool:
        """Whether few rows repeat a time, as where some were entered twice, and the series are no single rows."""
        distances = self.distances(names, by_file)
        return 2 * len(distances) >= len(self) and int(np.sum(distances == 0)) <= 0.05 * self.repeats([])

    def is_full(self, names: list[str]) -> bool:
        """Whether the series are unique, and have a row at nearly every time from their first to their last."""
        series, steps = self.series(names), np.unique(self.times, return_inverse=True)[1]
        order = np.argsort(series, kind="stable")
        strides = np.diff(steps[order])[np.diff(series[order]) == 0]
        return self.is_unique(names) and bool(np.mean(strides == 1) >= 0.8)

    def steadiness(self, names: list[str]) -> float:
        """The fraction of the distances within a series that are about as long as the one before."""
        distances = self.distances(names, by_file=not names)
        alike = np.abs(np.diff(distances)) < 0.25 * np.maximum(distances[1:], distances[:-1])
        return float(alike.mean()) if len(alike) else 0.0

    def run_side_by_side(self, names: list[str]) -> bool:
        """Whether these series are steady, and take turns or are steadier than the whole. A state comes and goes."""
        take_turns = np.mean(np.diff(self.series(names)) != 0) >= 0.5
        steadiness = self.steadiness(names)
        return steadiness >= 0.85 and bool(take_turns or steadiness > self.steadiness([]))

    def in_blocks(self, name: str) -> bool:
        """Whether the file has each value's rows together, and several of them."""
        codes = self.codes[name][np.argsort(self.rows)]
        return bool(np.count_nonzero(np.diff(codes)) == codes.max() and np.median(np.bincount(codes)) >= 4)


def _holds_numbers(cells: Cells) -> bool:
    """Whether most cells are numbers. Markers of a missing value may be among them, but no code such as 007."""
    texts = cells[:1000].cast(pa.string())
    return matches(texts, r"^\W{0,3}(0|[1-9][\d.,]*)\s?[%kKM)€]?\s*$").mean() > 0.5


def _codes(cells: Cells) -> np.ndarray:
    return pc.dictionary_encode(cells, null_encoding="encode").combine_chunks().indices.to_numpy().astype(int)


def _repeats(codes: np.ndarray) -> bool:
    """Whether there are several values, and at most half as many as rows."""
    return 1 < codes.max() + 1 <= len(codes) / 2


def _for_repeated_times(rows: _Rows) -> list[str]:
    """Where no columns part the rows of a time, they are events."""
    sheet = rows.sheet
    ids = _parting(rows, rows.likely)
    if ids and rows.is_unique(ids):
        return ids
    for name in rows.codes:
        if name not in rows.likely and rows.is_full([*ids, name]):
            ids = _parting(rows, [*ids, name])
            if not rows.in_blocks(name):
                sheet.findings.doubt(
                    f"The numbers in {quoted(name)} part the rows of {sheet.name} that share a time. If they tell "
                    f"series apart, set {override('id', naming(ids))}. If they count the steps within that time, keep "
                    "the file's order with data.time=none data.id=none."
                )
            return ids
    if ids and rows.is_unique(ids, by_file=True):
        sheet.findings.doubt(
            f"{listing(ids)} tells the series of each file apart, but the files of {sheet.name} overlap in time. Give "
            f"each file a column with its name, or join their rows with {override('id', naming(ids))}."
        )
        return ids
    called = [name for name in rows.codes if _is_called_an_id(name)]
    return _one_of(rows, called, certain=sheet.source.reads_labels)


def _parting(rows: _Rows, names: list[str]) -> list[str]:
    """The fewest of these columns that part the rows of a time as well as all of them do."""
    ids: list[str] = []
    left = rows.repeats([])
    while left and len(ids) < 4:
        useful = [name for name in names if name not in ids and (_is_called_an_id(name) or left > 0.01 * len(rows))]
        repeats = {name: rows.repeats([*ids, name]) for name in useful}
        best = min(repeats, key=lambda name: (repeats[name], *_rank(rows, name)), default=None)
        if best is None or repeats[best] == left:
            break
        ids, left = [*ids, best], repeats[best]
    for name in sorted(ids, key=_is_called_an_id):
        others = [other for other in ids if other != name]
        if rows.repeats(others) == left:
            ids = others
    return [name for name in rows.sheet.columns if name in ids]


def _rank(rows: _Rows, name: str) -> tuple[bool, bool, int]:
    """Of columns that part the rows alike, the lowest names the series. A `unit` of words is one of measurement."""
    is_a_unit = fold(name) in ("unit", "units", "uom") and not all_match(rows.sheet.columns[name], r".*\d.*")
    return is_a_unit, not _is_called_an_id(name), rows.codes[name].max()


def _for_single_times(rows: _Rows) -> list[str]:
    """Series may also follow each other, or be logged at times that differ a little."""
    sheet, steadiness = rows.sheet, rows.steadiness([])
    names = [name for name in rows.likely if rows.repeats([name]) <= rows.repeats([], by_file=True)]
    called = [name for name in names if _is_called_an_id(name)]
    for options in ([[name] for name in called], [called] if called[1:] else []):
        for ids in sorted(options, key=lambda ids: -rows.series(ids).max()):
            if all(map(rows.in_blocks, ids)) or rows.run_side_by_side(ids):
                return _with_outer_ids(rows, ids, called)
    if steadiness < 0.7:
        steady = [name for name in names if rows.run_side_by_side([name])]
        return steady[:1] or _one_of(rows, called, certain=sheet.source.reads_labels)
    if rows.time:
        return []
    blocks = [name for name in names if rows.in_blocks(name) and name not in sheet.source.listed("categories")]
    return _one_of(rows, blocks + [name for name in names if re.search(_ID, name)], certain=False)


def _with_outer_ids(rows: _Rows, ids: list[str], called: list[str]) -> list[str]:
    """With any further id that divides these series, as a subject's trials do."""
    for name in called:
        divides = rows.series([*ids, name]).max() > rows.series(ids).max()
        if divides and rows.steadiness([*ids, name]) >= max(rows.steadiness(ids), 0.85):
            ids = [*ids, name]
    return [name for name in rows.sheet.columns if name in ids]


def _one_of(rows: _Rows, names: list[str], certain: bool) -> list[str]:
    """The one of these `names`, if that is `certain`. Otherwise the user must say."""
    names = list(dict.fromkeys(names))
    if len(names) > 1 or (names and not certain):
        choices = " or ".join(override("id", naming([name])) for name in names)
        rows.sheet.findings.doubt(
            f"{listing(names)} may tell the series of {rows.sheet.name} apart. If so, set {choices}. "
            "With data.id=none, a file is one series."
        )
    return names[:1]
