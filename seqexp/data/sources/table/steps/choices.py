"""What `auto` takes for `data.interval`, `data.closed` and `data.aggregate`, and what it leaves to the user."""

from __future__ import annotations

import shlex

import numpy as np
import pandas as pd

from seqexp.data.sources.table.sheet import Sheet
from seqexp.data.sources.table.steps.regularity import Pace
from seqexp.data.time.closed import Closed, can_close, find_closed
from seqexp.data.time.intervals import Interval
from seqexp.errors import UserError

_STRAY = 0.1
"""A weekday or an hour with at most this fraction of the usual rows may be closed, or open."""
_AGGREGATES = "The other aggregates are mean, last, max and min."
_SEVERAL = (
    "If the table holds several series, name their column with data.id. "
    "If the time has several columns, list them all in data.time."
)


def needs_grid(sheet: Sheet) -> bool:
    """Whether rows that fit no grid are refused: they are to be forecast, or a key asks for one."""
    source = sheet.source
    is_forecast = source.target_role == "series" or (bool(source.listed("target")) and not source.reads_labels)
    return is_forecast or source.aggregate not in ("auto", "mean") or bool(source.listed("closed"))


def choose_interval(sheet: Sheet, pace: Pace, times: np.ndarray) -> Interval | None:
    """That of the grid, or None for no grid. Under `auto`, it may yet prove too fine: see `doubt_sparse_grid`."""
    source = sheet.source
    if source.interval != "auto":
        return None if source.interval == "none" else Interval.parse(str(source.interval), times)
    is_joined = source.aggregate not in ("auto", "mean")
    if not is_joined and not source.listed("closed") and (source.reads_labels or len(sheet) < 3):
        return None
    if pace.unit and not is_joined and not (pace.repeats and source.aggregate == "auto"):
        return pace.unit
    if pace.unit and is_joined and (pace.unit == pace.usual or pace.unit.in_days):  # as in a ledger with dates alone
        return pace.unit
    repeated = pace.facts["repeated_timestamps"]
    if (needs_grid(sheet) and (pace.repeats or pace.usual)) or (pace.repeats and 3 * repeated > len(sheet)):
        problem = "come at irregular times"
        cures = []
        if pace.repeats:
            problem = f"repeat their times ({repeated:,} of {len(sheet):,} do)"
            cures.append(_SEVERAL)
        if pace.fitting:
            aggregate = "sum" if source.aggregate == "auto" else source.aggregate
            cures.append(f"To join them into steps, set data.interval={pace.fitting} data.aggregate={aggregate}.")
            cures.append(_AGGREGATES)
        cures.append("With data.interval=none, each row is a step.")
        sheet.findings.doubt(f"The rows of {sheet.name} {problem}. {' '.join(cures)}")
    return None


def doubt_sparse_grid(sheet: Sheet, interval: Interval, fraction: float, silence: str) -> None:
    """Where only this `fraction` of the steps has a row, the file does not say what the others are."""
    if needs_grid(sheet):
        gap = Interval(10 * interval.count, interval.unit)
        sheet.findings.doubt(
            f"Only {fraction:.0%} of the steps of {interval} in {sheet.name} have a row. {silence} "
            f"If a step without one is missing, set data.interval={interval}. If it is 0, add data.aggregate=sum. "
            f"data.max_gap={gap} starts a new sequence after a long silence. "
            "With data.interval=none, each row is a step."
        )


def choose_closed(sheet: Sheet, interval: Interval, local: np.ndarray) -> Closed:
    """`local` are the times of the steps that have rows."""
    source = sheet.source
    has_weeks = local.dtype.kind == "M" and can_close(interval)
    if source.closed != "auto":
        closed = Closed(tuple(source.listed("closed")))
        if closed and not has_weeks:
            raise UserError(
                f"data.closed needs dates, and steps that divide a day, which data.interval={interval} does not give. "
                "Set data.closed=[]."
            )
        return closed
    summed = source.aggregate == "sum"
    if not has_weeks or (summed and interval.in_days):  # a day without sales is a true 0
        return Closed()
    local = pd.unique(local)
    closed = find_closed(local, interval, alike=summed)
    nearly = closed if summed else find_closed(local, interval, _STRAY)
    if not nearly.is_open(local).all() and (needs_grid(sheet) or source.interval != "auto"):
        sheet.findings.doubt(
            f"{sheet.name} has rows only now and then at some times of the week. If those are closed, leave the rows "
            f"out with {_setting(nearly)}. If they are open, and their other rows missing, set {_setting(closed)}."
        )
    return closed


def _setting(closed: Closed) -> str:
    entries = ",".join(entry if entry.isalpha() else f'"{entry}"' for entry in closed.entries)
    return "data.closed=" + shlex.quote(f"[{entries}]")


def choose_aggregate(sheet: Sheet, pace: Pace, interval: Interval, joined: int) -> str:
    """`joined` rows share their step with an earlier one. Readings are averaged, and events are the user's to join."""
    source = sheet.source
    if source.aggregate != "auto":
        return str(source.aggregate)
    is_rare = joined <= max(1, 0.02 * len(sheet))
    if not (is_rare or pace.steady or source.reads_labels):
        sheet.findings.doubt(
            f"A step of {interval} holds several rows of {sheet.name}, which are no readings at a steady pace. "
            f"To add them up, set data.aggregate=sum. {_AGGREGATES} {_SEVERAL if pace.repeats else ''}".strip()
        )
    return "mean"
