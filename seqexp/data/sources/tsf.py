"""The `.tsf` format of the Monash forecasting archive: each line is a series' attributes, and then its values."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.time.clock import Clock
from seqexp.data.time.intervals import Interval
from seqexp.errors import UserError

_FREQUENCIES = {"yearly": "1y", "quarterly": "1q", "monthly": "1mo", "weekly": "1w", "daily": "1d", "hourly": "1h"}
_FREQUENCIES |= {"half_hourly": "30min", "minutely": "1min"}


class LineError(Exception):
    """What is wrong with a line, and the cure."""


@dataclass
class _Header:
    kinds: list[str] = field(default_factory=list)
    """Of each attribute: string, numeric or date."""
    interval: Interval | None = None


def fits(text: str) -> bool:
    """Whether the header declares attributes, which that of a `.ts` file never does."""
    # The group is not possessive: Python 3.11.2 loses its place after a lookahead in such a one.
    return re.match(r"(?i)(?:\s|[#%].*+|@(?!attribute|data).*+)*@attribute", text) is not None


def sequences(lines: Iterator[str], numbers: Callable[[list[str]], list[float]], notes: list[str]) -> list[Sequence]:
    """Each is named by its first attribute; by all but the date, where that repeats; or else by its index."""
    header = _header(lines, notes)
    found: list[Sequence] = []
    names = []
    for line in lines:
        # The format writes a time of day with hyphens, but people write colons.
        *attributes, values = re.sub(r"(\d-\d\d[ T]\d\d?):(\d\d):(\d\d)(?=:)", r"\1-\2-\3", line).split(":")
        if len(attributes) != len(header.kinds):
            raise LineError(
                f"there are {len(attributes)} attributes before the values, and the header has {len(header.kinds)}. "
                "End each with a colon, as in a .tsf file. A table with commas, such as ARFF, needs data=table."
            )
        pairs = list(zip(header.kinds, map(str.strip, attributes), strict=True))
        start = next((_date(word) for kind, word in pairs if kind == "date"), None)
        words = values.strip().removesuffix(",").split(",") if values.strip() else []
        found.append(_dated(Sequence(str(len(found)), np.array(numbers(words)).reshape(-1, 1)), start, header.interval))
        names.append([word for kind, word in pairs if kind != "date"])
    for ids in (["".join(name[:1]) for name in names], ["/".join(name) for name in names]):
        if all(ids) and max(Counter(ids).values(), default=1) == 1:
            for sequence, name in zip(found, ids, strict=True):
                sequence.id = name
            break
    return found


def _header(lines: Iterator[str], notes: list[str]) -> _Header:
    header = _Header()
    for line in lines:
        tag, *words = line.lower().split()
        if tag == "@data":
            return header
        if not tag.startswith("@") or (tag == "@attribute" and words[1:] not in (["string"], ["numeric"], ["date"])):
            raise LineError("a .tsf header has lines such as @attribute NAME string, numeric or date. Check data=.")
        if tag == "@attribute":
            header.kinds.append(words[1])
        elif tag == "@horizon" and words and words[0].isdecimal():
            notes.append(f"For the file's own horizon, set task.horizon={words[0]} data.test_steps={words[0]}.")
        elif tag == "@frequency" and words:
            with suppress(UserError):  # the values are of use without their times
                spelled = _FREQUENCIES.get(words[0], words[0].replace("_", ""))
                header.interval = Interval.parse(spelled, np.zeros(0, "M8[us]"))
    raise LineError("the file ends before @data. It is cut short, or is not a .tsf file.")


def _date(word: str) -> np.datetime64:
    try:
        return np.datetime64(datetime(*map(int, re.split(r"[- T]+", word)[:7])))  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        raise LineError(f"{word[:40]!r} is not a date. Write it as 2024-01-31 12-00-00.") from None


def _dated(sequence: Sequence, start: np.datetime64 | None, interval: Interval | None) -> Sequence:
    if start is not None and interval is not None:
        sequence.clock = Clock(interval)
        sequence.times = sequence.clock.after(np.array([start]), np.arange(len(sequence)))
    return sequence
