"""Divide a table's steps among the splits.

The splits are made before any feature is read, so that the choice of features can rest on training rows alone.
"""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from seqexp.data.dataset import Sequence
from seqexp.data.sources.table.grouping import Grouping
from seqexp.data.splits import cut_points, hold_out, missing_shares
from seqexp.errors import UserError

Spans = dict[str, tuple[np.ndarray, np.ndarray]]
"""For each split, the step at which each id's part of it begins, and the step at which it ends. A part may be empty."""


def divide(
    steps: Grouping, ends: np.ndarray, classes: np.ndarray | None, given: list[str], forecast: bool
) -> tuple[Spans, dict[str, Any]]:
    """The splits that are not `given`, and the facts of the division.

    Args:
        steps: Those of the training table.
        ends: Where each id's targets end. Its later steps count for no share, and stay with the last split.
        classes: Each step's class, if the task has classes.
        given: The held-out splits that have tables of their own.
        forecast: Whether that is the task.
    """
    source, starts, stops = steps.sheet.source, steps.bounds[:-1], steps.bounds[1:]
    placed = source.placed("valid", "test")
    if placed and source.split == "sequence":
        raise UserError("data.split=sequence holds out whole sequences, and not steps. Leave it out, or use shares.")
    in_time = placed or (forecast and steps.times is not None) or len(starts) == 1
    facts = {"split": source.split if source.split != "auto" else "time" if in_time else "sequence"}
    # Each id as hold_out sees it: its values are its place among the ids.
    whole = [
        Sequence(name, np.array([at]), None if classes is None else classes[starts[at] : stops[at]])
        for at, name in enumerate(steps.ids)
    ]
    present = dict.fromkeys(["train", *given], whole)
    shares = missing_shares(source, present)
    shares = {name: shares[name] for name in shares if getattr(source, f"{name}_steps") != 0}
    if not shares:
        return {"train": (starts, stops)}, facts
    if facts["split"] == "time":
        spans, cuts = _in_time(steps, ends, shares)
        return spans, facts | ({"cuts": cuts} if cuts else {})
    if len(whole) == 1:
        raise UserError("data.split=sequence needs several sequences, not one. Set data.id, or data.split=time.")
    drawn = hold_out(source, present, stratify=all(map(has_one_label, whole)))
    counts = " and ".join(f"{len(drawn[name]):,} for {name}" for name in shares)
    steps.sheet.findings.notes.append(f"Split by sequence: {counts}, of {len(whole):,}.")
    own = {name: np.isin(range(len(whole)), [one.values for one in drawn[name]]) for name in ("train", *shares)}
    return {name: (starts, np.where(own[name], stops, starts)) for name in own}, facts


def has_one_label(sequence: Sequence) -> bool:
    """Whether every row repeats the same label, which then belongs to the sequence."""
    labels = sequence.labels
    return labels is not None and bool(np.all((labels == labels[0]) | ((labels != labels) & (labels[0] != labels[0]))))


def _in_time(steps: Grouping, ends: np.ndarray, shares: dict[str, float]) -> tuple[Spans, dict[str, str]]:
    """The spans, cut off each id's end in turn; and the time at which each held-out split begins, if it has one."""
    source, findings, starts, times = steps.sheet.source, steps.sheet.findings, steps.bounds[:-1], steps.times
    numbered, lengths = times is not None and times.dtype.kind not in "mM", ends - starts
    # Where each series counts its own steps, equal numbers are not equal times.
    apart = times is None or (numbered and source.history and np.ptp(times[starts]) == 0 < np.ptp(lengths))
    edges, shared, cuts = [ends], dict[str, np.ndarray](), dict[str, str]()
    for name in reversed(shares):
        count, time, end = getattr(source, f"{name}_steps"), getattr(source, f"{name}_from"), edges[0]
        if time is not None:
            begin = steps.first_after(_before(steps, time, f"data.{name}_from"))
        elif count is not None:
            begin = np.maximum(end - count, starts)
        else:
            rest = {one: share for one, share in shares.items() if not source.placed(one)}
            begin = (shared := shared or _by_shares(steps, end, rest, apart))[name]
        held = begin[begin < end]
        if source.placed(name) and not (len(held) and any(begin > starts)):
            key, longest = f"data.{name}_steps={count}", f"has {lengths.max():,} steps"
            if time is not None:
                first, stop = steps.bounds[np.diff(steps.bounds).argmax() :][:2]
                key, longest = f"data.{name}_from={time}", f"runs from {steps.shown(first)} to {steps.shown(stop - 1)}"
            empty = "train" if len(held) else name
            raise UserError(f"{key} leaves no {empty} steps. The longest series {longest}: choose another value.")
        if len(held) and times is not None and (time is not None or not (apart or count) or len(ends) == 1):
            cuts = {name: steps.shown(held[steps.moments[held].argmin()])} | cuts
        edges.insert(0, np.minimum(begin, end))
    spans = dict(zip(["train", *shares], pairwise([starts, *edges]), strict=True))
    if short := [name for name, (begin, end) in spans.items() if not any(begin < end)]:
        raise UserError(f"data.split=time leaves no {short[0]} steps in such short sequences. Use data.split=sequence.")
    if cuts:
        findings.notes.append(f"Split in time: {' and '.join(f'{name} begins at {cuts[name]}' for name in cuts)}.")
    last, begin = list(shares)[-1], edges[-2]
    if untested := np.count_nonzero(begin == ends):
        each = " ".join(f"data.{name}_steps={max(round(shares[name] * np.median(lengths)), 1)}" for name in shares)
        cure = "" if source.placed(last) else f" To hold out the end of every series, set {each}."
        report = f"{untested:,} of {len(ends):,} series are not in the {last} split, for they end before it.{cure}"
        (findings.warnings if numbered else findings.notes).append(report)
    return spans | {last: (begin, np.where(begin < ends, steps.bounds[1:], begin))}, cuts


def _by_shares(steps: Grouping, ends: np.ndarray, shares: dict[str, float], apart: bool) -> dict[str, np.ndarray]:
    """Where each held-out split begins in each id's steps before `ends`: at one time for all, unless `apart`."""
    starts = steps.bounds[:-1]
    if apart and len(ends) > 1:
        before = zip(shares, np.cumsum([1 - sum(shares.values()), *shares.values()]), strict=False)
        return {name: starts + np.round(share * (ends - starts)).astype(int) for name, share in before}
    ordered = np.sort(steps.moments[steps.before(ends)])
    spans = cut_points(len(ordered), shares, "steps", least=2)
    if len({ordered[begin] for begin, _ in spans.values()}) < len(spans):  # too many steps share a time
        spans = cut_points(len(ordered := np.unique(ordered)), shares, "different times")
    return {name: steps.first_after(steps.moments < ordered[spans[name][0]]) for name in shares}


def _before(steps: Grouping, time: str | float, key: str) -> np.ndarray:
    """Which steps are earlier than `time`. Without an offset, that is a local time."""
    if steps.times is None:
        raise UserError(f"{key} needs the time of each row. Set data.time, or use {key.replace('_from', '_steps')}.")
    kind = steps.times.dtype.kind
    try:
        if kind != "M":
            return steps.times < (pd.Timedelta(time).to_numpy() if kind == "m" else float(time))
        if re.match(r"\d{4}", str(time)):  # with the year last, day and month could be either way round
            moment = pd.Timestamp(str(time))
            zoned = moment.tz is not None and steps.offsets is not None
            return steps.times < moment.to_numpy() if zoned else steps.local < moment.tz_localize(None).to_numpy()
    except ValueError:
        pass
    example = {"M": "2024-01-31, or '2024-01-31 18:00'", "m": "18:00:00"}.get(kind, "a plain number, as the times are")
    raise UserError(f"{key}={time} is not a time. Write it as {example}.")
