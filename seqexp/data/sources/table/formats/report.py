"""Undo what a report does to a table: it adds rows of totals, and names each group on its first row only."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.base.plain_text import listing, quoted
from seqexp.data.sources.table.cells.numbers import Numbers
from seqexp.data.sources.table.keys.ids import find_ids
from seqexp.data.sources.table.keys.times import find_time, holds_times
from seqexp.data.sources.table.sheet import Findings, Sheet, as_floats, distinct, matches
from seqexp.errors import UserError

_WORD = r"((sub-?)?total[es]?|totaal|sum|(zwischen)?summe|gesamt)"
_TOTAL = rf"(?i)^\W*{_WORD}\b|\b{_WORD}\W*$"
_ONLY_TOTAL = rf"(?i)^\W*(grand )?{_WORD}\W*$"


def without_totals(sheet: Sheet) -> Sheet:
    """Less the rows that are called a total and have no time, and those whose numbers show them to be one."""
    texts = [name for name, cells in sheet.columns.items() if cells.type == pa.string()]
    texts = texts[:1] + [name for name in texts[1:] if not _begins_with_numbers(sheet, name)]
    labels = {name: rows for name in texts if (rows := matches(sheet.columns[name], _TOTAL)).any()}
    labelled = np.any([np.zeros(len(sheet), bool), *labels.values()], axis=0)
    if labelled.all() or not (labels or any(not cells[-1].is_valid for cells in sheet.columns.values())):
        return sheet
    quiet = replace(sheet, findings=Findings(dialect=dict(sheet.findings.dialect)))
    time = [name for name in map(sheet.lookup, sheet.source.listed("time")) if name]
    time = time or find_time(replace(quiet, source=replace(sheet.source, id="auto")).keep(~labelled))
    if not time:
        return sheet
    quiet = replace(quiet, source=replace(sheet.source, time=[*time]))
    timeless = np.any([matches(sheet.text(name).fill_null(""), rf"^\s*$|{_TOTAL}") for name in time], axis=0)
    timeless &= np.mean(timeless[~labelled]) < 0.4  # or else each time is named once, above several rows
    totals = labelled & timeless
    if not (labelled & ~totals).any() and not timeless[-1]:
        return _skipping(sheet, totals)
    data = ~labelled & ~timeless
    amounts = _amounts(quiet, data)
    is_called_so = labelled[-1] and not (labelled & ~totals)[:-1].any()
    if (labelled[-1] or timeless[-1]) and _ends_in_total(quiet, amounts, data, is_called_so):
        totals[-1] = True
    for name, rows in labels.items():
        rows = rows & ~totals
        if rows.any() and _add_up(quiet, name, amounts, rows, data):
            names = sheet.columns[name].filter(rows).unique().to_pylist()
            is_series = len(names) < rows.sum() or quiet.count_distinct(time) == 1
            if is_series and name in _ids(quiet.keep(~totals & ~timeless)):
                sheet.findings.notes.append(
                    f"{sheet.name}: {listing(names)} in {quoted(name)} adds up other rows. It is read as a series of "
                    "its own, and counts in the scores. Remove its rows to go without it."
                )
            else:
                totals |= rows
    return _skipping(sheet, totals)


def _begins_with_numbers(sheet: Sheet, name: str) -> bool:
    values = as_floats(sheet.columns[name][:200])
    return values is not None and not np.isnan(values).all()


def _ids(sheet: Sheet) -> list[str]:
    return find_ids(sheet) if sheet.source.id == "auto" else sheet.named("id")


def _skipping(sheet: Sheet, totals: np.ndarray) -> Sheet:
    if not totals.any():
        return sheet
    more = f", and {totals.sum() - 1:,} more below it" if totals.sum() > 1 else ""
    sheet.findings.notes.append(f"{sheet.place(int(totals.argmax()))}: skipped a total{more}.")
    return sheet.keep(~totals)


def _amounts(sheet: Sheet, data: np.ndarray) -> list[np.ndarray]:
    """The columns that have a number in most of the rows of `data`, with 0 for none."""
    found = []
    for name in sheet.columns.keys() - set(sheet.named("time")) if data.any() else ():
        with suppress(UserError):
            numbers = Numbers(sheet)
            if numbers.kind(name, np.flatnonzero(data)) == "numbers":
                found.append(numbers.collect(name))
    return [np.nan_to_num(values) for values in found if np.isnan(values[data]).mean() < 0.5]


def _ends_in_total(sheet: Sheet, amounts: list[np.ndarray], data: np.ndarray, is_called_so: bool) -> bool:
    """Whether the last row has a number far above any other, and alone is called a total, or is about their sum."""
    return sheet.count_distinct(sheet.named("time")) > 2 and any(
        abs(values[-1]) > 2 * np.abs(values[data]).max()
        and (is_called_so or np.isclose(values[-1], values[data].sum(), rtol=0.1))
        for values in amounts
    )


def _add_up(sheet: Sheet, name: str, amounts: list[np.ndarray], rows: np.ndarray, data: np.ndarray) -> bool:
    """Whether nearly all these `rows` hold the sum of the `data` since the one before, or of that at their time."""
    groupings = [np.cumsum(rows) - rows]
    if rows.sum() > 2 or matches(sheet.columns[name].filter(rows), _ONLY_TOTAL).all():  # 1 + 1 may be 2 by chance
        times = np.transpose([distinct(sheet.text(part))[1] for part in sheet.named("time")])
        groupings.append(np.unique(times, axis=0, return_inverse=True)[1].ravel())
    for groups in groupings:
        for values in amounts:
            sums, parts = (np.bincount(groups, own * data)[groups[rows]] for own in (values, values != 0))
            if np.mean(parts > 1) >= 0.5 and np.isclose(values[rows], sums, rtol=0.002).mean() >= 0.8:
                return True
    return False


def with_groups_named(sheet: Sheet) -> Sheet:
    """Fill down the first columns, if they are mostly blank, and are the id or tell apart the repeats of the next."""

    def has_blanks(name: str) -> bool:
        return sheet.columns[name][0].is_valid and sheet.columns[name].null_count >= 0.4 * len(sheet)

    outer = list(takewhile(has_blanks, sheet.columns))
    if not outer or len(outer) == len(sheet.columns):
        return sheet
    inner = list(sheet.columns)[len(outer)]
    present = sheet.columns[inner].is_valid()
    named = {
        name: pc.if_else(present, pc.fill_null_forward(sheet.columns[name]), sheet.columns[name]) for name in outer
    }
    filled = replace(sheet, columns=sheet.columns | named)
    rows = len(sheet) - sheet.columns[inner].null_count
    is_pivot = sheet.count_distinct([inner]) <= 0.7 * rows and filled.count_distinct([*outer, inner]) >= 0.98 * rows
    is_id = set(outer) <= set(map(sheet.lookup, sheet.source.listed("id")))
    is_timed = any(holds_times(sheet.columns[name]) for name in [*outer, inner])  # or else they may be rare readings
    if rows < 4 or not (is_id or (is_pivot and is_timed)):
        return sheet
    sheet.findings.notes.append(f"{sheet.name}: the empty cells of {listing(outer)} take the value above them.")
    return filled
