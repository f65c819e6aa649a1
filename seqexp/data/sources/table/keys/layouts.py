"""Whether a table's rows are steps, series or years."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Literal

import numpy as np

from seqexp.data.sources.table.formats import calendar, wide
from seqexp.data.sources.table.keys.times import find_time
from seqexp.data.sources.table.sheet import Findings, Sheet, as_floats, fold
from seqexp.errors import UserError

_SAMPLE_ROWS, _LEAST_STEPS = 200, 8


def find_layout(sheet: Sheet) -> Literal["long", "wide", "calendar"]:
    """The layout of a table that was read with a step in each row."""
    source = sheet.source
    features = [name for name in source.listed("features") if fold(name) != wide.VALUE]
    if source.listed("time") or features:
        return "long"
    targets = set(map(sheet.lookup, source.listed("target")))
    periods = calendar.named_periods(sheet)
    if periods and calendar.year_column(sheet) and targets.isdisjoint(periods):
        return "calendar"
    if targets <= {None} and not source.reads_labels and calendar.days_and_hours(calendar.with_hours_on_top(sheet)):
        return "calendar"
    if wide.has_times_on_top(sheet):
        if calendar.has_a_row_for_each_month(sheet):
            raise UserError(
                f"{sheet.name} has a row for each month and a column for each year. Transpose it to get one series, "
                "or set data.layout=wide to make each month a series."
            )
        return "wide"
    steps = _numbered_alike(sheet)
    is_forecast_of_a_column = targets - {None} and not source.reads_labels
    if not steps or is_forecast_of_a_column or find_time(replace(sheet, findings=Findings())):
        return "long"
    return _by_values(sheet, [name for name in steps if name not in targets])


def _numbered_alike(sheet: Sheet) -> list[str]:
    """The columns that differ only by a number, as V1 and V2 do, if those are most of them."""
    shapes = {name: re.sub(r"\d+", "0", name) for name in sheet.columns}
    shape, count = Counter(shapes.values()).most_common(1)[0]
    if count < _LEAST_STEPS or count < 0.75 * len(shapes):
        return []
    return [name for name in shapes if shapes[name] == shape]


def _by_values(sheet: Sheet, steps: list[str]) -> Literal["long", "wide"]:
    """Series end early, have a name, and are smoother than the columns. Or there are fewer of them than steps."""
    head = sheet.keep(np.arange(min(len(sheet), _SAMPLE_ROWS)))
    try:
        values = wide.values_of(head, steps[1:], Findings()).reshape(len(head), -1)
    except UserError:
        return "long"
    absent = np.isnan(values)
    end_early = (absent[:, :-1] <= absent[:, 1:]).all() and (absent[:-1, -1] < absent[1:, -1]).sum() > 1
    across, down = (np.nansum(np.abs(np.diff(values, axis=axis))) for axis in (1, 0))
    signs = [across < 0.5 * down, len(steps) > len(sheet)]
    first = next(iter(sheet.columns))
    are_named = as_floats(head.columns[first]) is None and wide.tells_apart(sheet, first) and len(sheet) > 1
    if end_early or (are_named and any(signs)):
        return "wide"
    if any(signs):
        sheet.findings.doubt(
            f"{sheet.name} may hold a series in each row. If so, set data.layout=wide. "
            "If a row is a step, set data.layout=long."
        )
    return "long"
