"""Turn a table's keys into a call of `data/splits.py`, and report the splits.

The splits are made before any feature is read, so that the choice of features can rest on training rows alone.
"""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from seqexp.data.sources.table.steps.sequences import Grouping
from seqexp.data.splits import Cut, Spans, by_sequence, held_out_fractions, in_time
from seqexp.errors import UserError


def split_steps(
    steps: Grouping, ends: np.ndarray, classes: np.ndarray | None, given: list[str]
) -> tuple[Spans, dict[str, Any]]:
    """The splits that are not `given`, and what `describe` says of them.

    Args:
        steps: Those of the training table.
        ends: Where each id's targets end. Its later steps count for no fraction, and stay with the last split.
        classes: Each step's class, if the targets are classes.
        given: The held-out splits that have tables of their own.
    """
    source = steps.sheet.source
    has_cut = source.has_cut("valid", "test")
    if has_cut and source.split == "sequence":
        raise UserError("data.split=sequence holds out whole sequences, and not steps. Leave it out, or use fractions.")
    kind = source.split
    if kind == "auto":
        is_dated_series = not source.reads_labels and steps.times is not None
        kind = "time" if has_cut or is_dated_series or len(steps.ids) == 1 else "sequence"
    facts: dict[str, Any] = {"split": kind}
    fractions = held_out_fractions(source, given)
    fractions = {name: fraction for name, fraction in fractions.items() if getattr(source, f"{name}_steps") != 0}
    if not fractions:
        return {"train": (steps.bounds[:-1], steps.bounds[1:])}, facts
    if kind == "sequence":
        return _split_ids(steps, fractions, classes), facts
    spans, first_times = _split_times(steps, ends, fractions)
    if first_times:
        facts["cuts"] = first_times
    return spans, facts


def has_one_label(labels: np.ndarray | None) -> bool:
    """Whether every row repeats the same label, which then belongs to the sequence."""
    if labels is None:
        return False
    is_nan = labels != labels
    return bool(np.all((labels == labels[0]) | (is_nan & is_nan[0])))


def _split_ids(steps: Grouping, fractions: dict[str, float], classes: np.ndarray | None) -> Spans:
    if len(steps.ids) == 1:
        raise UserError("data.split=sequence needs several sequences, not one. Set data.id, or data.split=time.")
    strata = None
    if classes is not None and all(has_one_label(classes[start:end]) for start, end in pairwise(steps.bounds)):
        strata = list(classes[steps.bounds[1:] - 1, 0])
    spans = by_sequence(steps.bounds[:-1], steps.bounds[1:], fractions, steps.sheet.source.seed, strata)
    counts = " and ".join(f"{np.count_nonzero(np.less(*spans[name])):,} for {name}" for name in fractions)
    steps.sheet.findings.notes.append(f"Split by sequence: {counts}, of {len(steps.ids):,}.")
    return spans


def _split_times(steps: Grouping, ends: np.ndarray, fractions: dict[str, float]) -> tuple[Spans, dict[str, str]]:
    """The spans, and the time at which each held-out split begins, if that is the same for all ids."""
    source, findings = steps.sheet.source, steps.sheet.findings
    starts = steps.bounds[:-1]
    lengths = ends - starts
    numbered = steps.times is not None and steps.times.dtype.kind not in "mM"
    # Where each series counts its own steps, equal numbers are not equal times.
    counts_own_steps = numbered and source.history and np.ptp(steps.times[starts]) == 0 and np.ptp(lengths) > 0
    shares_times = steps.times is not None and not counts_own_steps
    cuts = {name: _cut(steps, name) for name in fractions if source.has_cut(name)}
    spans = in_time(starts, ends, fractions, cuts, steps.moments if shares_times else None)

    first_times = {}
    for name in fractions:
        begins, stops = spans[name]
        at_one_time = cuts[name].begins is not None if name in cuts else shares_times
        if steps.times is not None and (at_one_time or len(starts) == 1):
            firsts = begins[begins < stops]
            first_times[name] = steps.shown(firsts[steps.moments[firsts].argmin()])
    if first_times:
        listed = " and ".join(f"{name} begins at {time}" for name, time in first_times.items())
        findings.notes.append(f"Split in time: {listed}.")

    last = list(fractions)[-1]
    begins = spans[last][0]
    if left_out := np.count_nonzero(begins == ends):
        report = f"{left_out:,} of {len(ends):,} series are not in the {last} split, for they end before it."
        if last not in cuts:
            sizes = {name: max(round(fraction * np.median(lengths)), 1) for name, fraction in fractions.items()}
            keys = " ".join(f"data.{name}_steps={size}" for name, size in sizes.items())
            report += f" To hold out the end of every series, set {keys}."
        (findings.warnings if numbered else findings.notes).append(report)
    spans[last] = begins, np.where(begins < ends, steps.bounds[1:], begins)
    return spans, first_times


def _cut(steps: Grouping, split: str) -> Cut:
    """The cut that `data.SPLIT_from` asks for, or else `data.SPLIT_steps`."""
    time = getattr(steps.sheet.source, f"{split}_from")
    if time is None:
        count = getattr(steps.sheet.source, f"{split}_steps")
        return Cut(f"data.{split}_steps={count}", count)
    begins = steps.first_after(_steps_before(steps, time, f"data.{split}_from"))
    longest = np.diff(steps.bounds).argmax()
    first, last = steps.shown(steps.bounds[longest]), steps.shown(steps.bounds[longest + 1] - 1)
    return Cut(f"data.{split}_from={time}", begins=begins, hint=f"The longest series runs from {first} to {last}")


def _steps_before(steps: Grouping, time: str | float, key: str) -> np.ndarray:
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
