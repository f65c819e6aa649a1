"""A series in time: the step at a given time, and the series with further, empty steps."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.time.calendar import LEVELS, calendar_at
from seqexp.data.time.clock import in_utc
from seqexp.errors import UserError


def is_dated(sequence: Sequence) -> bool:
    """Whether its times are dates."""
    return sequence.times is not None and sequence.times.dtype.kind == "M"


def series_id(sequence: Sequence) -> str:
    """Its id, without the #2 of a piece that follows a long gap."""
    names = map(str, (sequence.id_columns or {}).values())
    is_own_name = any("#" in name and sequence.id.endswith(name) for name in names)
    return sequence.id if is_own_name else re.sub(r"#\d+#*$", "", sequence.id)


def times_or_positions(sequence: Sequence) -> np.ndarray:
    """Each step's time or, if it has none, its position."""
    return sequence.first + np.arange(len(sequence)) if sequence.times is None else sequence.times


def read_time(text: str, sequence: Sequence, key: str) -> Any:
    """The time that the setting `key` gave, as the times of `sequence` are. Without an offset, it is a local time."""
    time, offset = _parsed(text, "f" if sequence.times is None else sequence.times.dtype.kind, key)
    zone = sequence.clock.zone if sequence.clock else None
    if zone is None:
        return time
    return in_utc(np.array([time]), zone)[0] if offset is None else time - offset


@lru_cache(1024)
def _parsed(text: str, kind: str, key: str) -> tuple[Any, np.timedelta64 | None]:
    """What the clock shows, and any offset from UTC."""
    import pandas as pd

    with suppress(ValueError):
        if kind == "m":
            return pd.Timedelta(text).to_numpy(), None
        if kind != "M" and np.isfinite(float(text)):
            return float(text), None
        if kind == "M" and re.match(r"\d{4}", text):  # with the year last, day and month could be either way round
            moment = pd.Timestamp(text)
            offset = moment.utcoffset()
            return moment.tz_localize(None).as_unit("us").to_numpy(), None if offset is None else np.timedelta64(offset)
    example = {"M": "2024-01-31, or '2024-01-31 18:00'", "m": "18:00:00"}.get(kind, "a number, for there are no dates")
    raise UserError(f"{key}={text} is not a time. Write it as {example}.")


def step_at(sequence: Sequence, time: Any, beyond: int = 0) -> int:
    """The last step at or before `time`, or -1. It may be one of so many steps `beyond` the sequence's end."""
    times = times_or_positions(sequence)
    if time <= times[-1] or not beyond:
        return int(np.searchsorted(times, time, "right")) - 1
    later = len(sequence) + np.arange(beyond)
    later = later + sequence.first if sequence.times is None else sequence.times_at(later)
    return len(sequence) - 1 + int(np.count_nonzero(later <= time))


def extended(sequence: Sequence, length: int, features: tuple[str, ...]) -> Sequence:
    """With empty steps at its end, up to this `length`."""
    if length <= len(sequence):
        return sequence

    def longer(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows, np.full((length - len(sequence), rows.shape[1]), np.nan)])

    labels = sequence.labels
    result = replace(
        sequence,
        values=longer(sequence.values),
        labels=longer(labels) if labels is not None and len(labels) == len(sequence) else labels,
        times=None if sequence.times is None else sequence.times_at(np.arange(length)),
    )
    fill_calendar(result, np.arange(len(sequence), length), features)
    return result


def fill_calendar(sequence: Sequence, steps: np.ndarray, features: tuple[str, ...]) -> None:
    """Write the calendar's inputs at steps that no row gave."""
    names = [name for name in features if name in LEVELS]
    if names and len(steps) and is_dated(sequence):
        columns = [features.index(name) for name in names]
        sequence.values[steps[:, None], columns] = calendar_at(sequence, steps, names)
