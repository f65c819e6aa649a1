"""What a forecaster holds out of a table: the steps after a time, or the last so many, behind their history."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqexp.data.dataset import Sequence
from seqexp.data.intervals import Interval, ticks
from seqexp.data.sources.table.cuts import by_shares, cut
from seqexp.data.sources.table.grouping import Grouping
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings
from seqexp.data.splits import WARMUP, Splits
from seqexp.errors import UserError

_LONGEST_BREAK = 100
"""A file that begins more steps than this after a series' end does not continue it."""


def cut_in_time(
    source: TableSettings,
    whole: list[Sequence],
    grouping: Grouping,
    shares: dict[str, float],
    ends: np.ndarray,
    findings: Findings,
) -> tuple[Splits, dict[str, Any]]:
    """The splits of each id's first `ends` steps, and the time at which each held-out one begins."""
    starts, together = grouping.bounds[:-1], grouping.times is not None
    numbered = together and grouping.times.dtype.kind not in "mM"
    if numbered and source.history and np.ptp(grouping.times[starts]) == 0 < np.ptp(ends):
        together = False  # each series counts its own steps, so equal numbers are not equal times
    begins: dict[str, np.ndarray] = {}
    shared: dict[str, np.ndarray] = {}
    end, cuts = ends, {}
    for name in reversed(shares):
        steps, time = getattr(source, f"{name}_steps"), getattr(source, f"{name}_from")
        if time is not None:
            begin = np.add.reduceat(_before(grouping, time, f"data.{name}_from"), starts, dtype=int)
        elif steps is not None:
            begin = np.maximum(end - steps, 0)
        else:
            rest = {one: share for one, share in shares.items() if not source.placed(one)}
            begin = (shared := shared or by_shares(grouping, end, rest, together))[name]
        held = np.flatnonzero(begin < end)
        if source.placed(name) and not (len(held) and begin.any()):
            key = f"data.{name}_steps={steps}" if time is None else f"data.{name}_from={time}"
            span = f"The longest series has {ends.max():,} steps" if time is None else _span(whole)
            raise UserError(f"{key} leaves no {'train' if len(held) else name} steps. {span}: choose another value.")
        if (
            len(held)
            and grouping.times is not None
            and (time is not None or (together and not steps) or len(ends) == 1)
        ):
            one = held[grouping.moments[(starts + begin)[held]].argmin()]
            cuts[name] = str(whole[one].shown_times(begin[[one]])[0])
        begins[name] = end = np.minimum(begin, end)
    splits = cut(whole, {name: begins[name] for name in shares}, ends)
    if cuts := dict(reversed(cuts.items())):
        findings.notes.append(f"Split in time: {' and '.join(f'{name} begins at {cuts[name]}' for name in cuts)}.")
    last = list(shares)[-1]
    if untested := len(whole) - len(splits[last]):
        each = " ".join(f"data.{name}_steps={max(round(share * np.median(ends)), 1)}" for name, share in shares.items())
        cure = "" if source.placed(last) else f" To hold out the end of every series, set {each}."
        report = f"{untested:,} of {len(whole):,} series are not in the {last} split, for they end before it.{cure}"
        (findings.warnings if numbered else findings.notes).append(report)
    return splits, {"cuts": cuts} if cuts else {}


def _span(whole: list[Sequence]) -> str:
    longest = max(whole, key=len)
    first, last = (longest.shown_times(np.array([at]))[0] for at in (0, len(longest) - 1))
    return f"The longest series runs from {first} to {last}"


def _before(grouping: Grouping, time: str | float, key: str) -> np.ndarray:
    """Which steps are earlier than `time`. Without an offset, that is a local time."""
    if grouping.times is None:
        raise UserError(f"{key} needs the time of each row. Set data.time, or use {key.replace('_from', '_steps')}.")
    kind = grouping.times.dtype.kind
    try:
        if kind != "M":
            return grouping.times < (pd.Timedelta(time).to_numpy() if kind == "m" else float(time))
        if re.match(r"\d{4}", str(time)):  # with the year last, day and month could be either way round
            moment = pd.Timestamp(str(time))
            zoned = moment.tz is not None and grouping.offsets is not None
            return grouping.times < moment.to_numpy() if zoned else grouping.local < moment.tz_localize(None).to_numpy()
    except ValueError:
        pass
    example = {"M": "2024-01-31, or '2024-01-31 18:00'", "m": "18:00:00"}.get(kind, "a plain number, as the times are")
    raise UserError(f"{key}={time} is not a time. Write it as {example}.")


def known_ends(grouping: Grouping, targets: Iterable[str], read: Callable[[str], np.ndarray]) -> np.ndarray:
    """Each id's steps up to its last target. The rows after that only give the known inputs' future."""
    starts, steps = grouping.bounds[:-1], np.empty(grouping.bounds[-1])
    ends = starts
    for name in targets:
        grouping.gather(read(name), steps)
        if grouping.aggregate == "sum":  # the 0 of a step with no row is no sign that its time has come
            steps[np.bincount(grouping.cells) == 0] = np.nan  # type: ignore[arg-type]
        ends = np.maximum(ends, np.maximum.reduceat(np.arange(1, len(steps) + 1) * ~np.isnan(steps), starts))
        if np.array_equal(ends, grouping.bounds[1:]):
            break
    return ends - starts if np.any(ends > starts) else np.diff(grouping.bounds)


def with_history(
    sequences: list[Sequence], earlier: list[Sequence], source: TableSettings, key: str, findings: Findings
) -> list[Sequence]:
    """Under `data.history`, put the steps of `earlier` before each sequence that continues one of them."""
    latest = {_series(one, source): one for one in earlier}
    own = ({_series(one, source) for one in split if not one.warmup} for split in (earlier, sequences))
    if not source.listed("id") and all(len(names) == 1 for names in own):
        latest = {sequences[0].id: earlier[-1]}  # two files of one series have different names
    joined = [_continued(latest[one.id], one, source) if one.id in latest else one for one in sequences]
    if not (count := sum(one.warmup > 0 for one in joined)):
        return sequences
    report = f"{count:,} of the {len(sequences):,} series of {key} continue those of the training data"
    if source.history:
        findings.notes.append(f"{report}, and are scored with that history.")
    elif sequences[0].times is not None or source.listed("id") or source.layout == "wide":
        report += "" if sequences[0].times is not None else ", to judge by their ids"
        findings.warnings.append(f"{report}, but are scored without that history. To use it, set data.history=true.")
    return joined if source.history else sequences


def _series(sequence: Sequence, source: TableSettings) -> str:
    return sequence.id if source.max_gap is None else re.sub(r"#\d+#*$", "", sequence.id)


def _continued(past: Sequence, later: Sequence, source: TableSettings) -> Sequence:
    """`later` behind the steps of `past`, if it begins soon after them. On a grid, the steps between are missing."""
    between: Any = ()
    if past.times is not None and later.times is not None:
        if past.times.dtype.kind != later.times.dtype.kind or later.times[0] <= past.times[-1]:
            return later
        silence = np.diff(ticks(np.r_[past.times[-1], later.times[0]]))[0]
        interval = past.clock.interval if past.clock else None
        longest = _LONGEST_BREAK * (interval.length if interval else np.inf)
        if silence > (longest if source.max_gap is None else 1.05 * Interval.parse(source.max_gap, past.times).length):
            return later
        between = past.times[:0]
        if source.interval is not None and interval and silence > 1.5 * interval.length:
            between = past.times_at(len(past) + np.arange(int(silence / interval.length) + 1))
            between = between[ticks(between) + interval.length / 2 < ticks(later.times)[0]]
    head = max(len(past) - WARMUP, 0)

    def joined(before: Any, after: Any) -> Any:
        gap = np.full((len(between), after.shape[1]), np.nan)
        return np.concatenate([before[head:], gap, after])

    return replace(
        later,
        values=joined(past.values, later.values),
        labels=None if later.labels is None else joined(past.labels, later.labels),
        times=None if past.times is None else np.concatenate([past.times[head:], between, later.times]),
        warmup=len(past) - head + len(between),
        first=past.first + head,
        earlier=np.concatenate([one for one in (past.earlier, past.values[:head]) if one is not None]),
    )
