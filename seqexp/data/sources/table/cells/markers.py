"""What stands for no value: words such as NA, and numbers such as -999, which are found by how they behave."""

from __future__ import annotations

import re
from itertools import product

import numpy as np

from seqexp.base.plain_text import override, quoted
from seqexp.data.sources.table.sheet import Sheet

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "nat"})
NO_NUMBER = r"^(:( [a-z]{1,3})?|\.{1,3}|…|\?|n\.[ad]\.?|n/d|missing)$"
"""Missing too, in a column of numbers."""
_CUSTOMARY = {-200, -32767, -32768, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1}  # beside those of all nines
_SAMPLE = 20_000
_ENDS = sorted(product(range(3), repeat=2), key=sum, reverse=True)[:-1]
"""How many of the lowest and highest values may be markers or spikes: as many as possible first."""


class Markers:
    """Decides `data.missing`. It finds nothing until it is told the `training` rows."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.training: np.ndarray | None = None
        self.found: dict[str, list[float]] = {}  # for each column that was searched
        self.doubtful: dict[str, list[float]] = {}
        self.unlisted: dict[str, list[float]] = {}  # they look like markers, but the training rows have none

    def remove(self, name: str, values: np.ndarray) -> None:
        """Make the markers among a column's `values` NaN."""
        is_auto = self.sheet.source.is_auto("missing")
        if self.training is not None and is_auto:
            self.found[name], self.doubtful[name] = likely_markers(values[self.training])
            for marker in self.found[name]:
                values[values == marker] = np.nan
        if self.training is None or is_auto:
            self.unlisted[name] = likely_markers(values)[0]

    def as_setting(self) -> list[str | int | float]:
        """The markers that were found. One holds for a single column, unless it is negative and all have it."""
        setting: list[str | int | float] = []
        for name, markers in self.found.items():
            for marker in markers:
                shared = marker < 0 and all(marker in others for others in self.found.values())
                setting.append(_short(marker) if shared else f"{name}={_short(marker)}")
        return list(dict.fromkeys(setting))

    def report(self) -> None:
        """Record the markers, and doubt the values that may be either."""
        findings, sure = self.sheet.findings, list(map(str, self.as_setting()))
        if sure:
            findings.decide("missing", self.as_setting())
        if doubtful := [f"{name}={_short(value)}" for name, values in self.doubtful.items() for value in values]:
            findings.doubt(
                f"{self.sheet.name}: {', '.join(map(quoted, doubtful))} lies far from the column's other values, and "
                f"may stand for no reading. If it does, set {override('missing', sure + doubtful)}. "
                f"If it is a value, set {override('missing', sure)}."
            )
        if unlisted := [f"{name}={_short(value)}" for name, values in self.unlisted.items() for value in values]:
            cure = override("missing", self.sheet.source.listed("missing") + sure + unlisted)
            findings.warnings.append(
                f"{self.sheet.name}: {', '.join(map(quoted, unlisted))} is read as a value, for it is no marker in the "
                f"training rows. If it stands for no reading, empty those cells, or train with {cure}."
            )


def likely_markers(values: np.ndarray) -> tuple[list[float], list[float]]:
    """Of the values that lie further from the others than those are wide: the markers, and those that may be."""
    extremes = np.fmin.reduce(values), np.fmax.reduce(values)
    seen = np.unique(np.r_[values[:: len(values) // _SAMPLE + 1], extremes].astype(float))
    seen = seen[~np.isnan(seen)]
    for low, high in _ENDS:
        rest, ends = seen[low : max(len(seen) - high, 0)], [*seen[:low].tolist(), *seen[::-1][:high].tolist()]
        if len(rest) > 1 and all(_is_far(value, rest) for value in ends):
            sure = [value for value in ends if _is_marker(value, rest)]
            return sure, [value for value in ends if value not in sure and _may_be_marker(value, rest, values)]
    return [], []


def _widths_away(value: float, rest: np.ndarray) -> float:
    return max(rest[0] - value, value - rest[-1]) / (rest[-1] - rest[0])


def _is_far(value: float, rest: np.ndarray) -> bool:
    """More is asked of 0, and beside a few codes or prices; less of a negative value among positive readings."""
    doubtful = value == 0 or (len(rest) < 10 and not _is_nines(value))
    widths = 20 if doubtful else 0.05 if value < 0 <= rest[0] and len(rest) > 50 else 1
    return _widths_away(value, rest) > widths


def _is_marker(value: float, rest: np.ndarray) -> bool:
    """A price may be 999.99, and a refund -99 or -200, so those must be far from the other values."""
    if value < 0:
        is_far = _widths_away(value, rest) > (0.5 if _is_nines(value) else 1)
        return (_is_nines(value) or value in _CUSTOMARY) and (is_far or value <= -999)
    return (_is_nines(value) or value in _CUSTOMARY) and len(rest) >= 10 and _widths_away(value, rest) > 5


def _may_be_marker(value: float, rest: np.ndarray, values: np.ndarray) -> bool:
    """A single spike is a value. So are a bulk order that repeats, and the 0 of each closed day."""
    count = int(np.count_nonzero(values == value))
    if _is_nines(value) or value in _CUSTOMARY:
        return count > 1 or _widths_away(value, rest) > 5
    if value == 0:
        return 1 < count < 0.05 * len(values) and len(rest) > 50
    if value < 0:
        return count > 1
    return count > 1 and len(rest) > 50 and _widths_away(value, rest) > 20


def _is_nines(value: float) -> bool:
    return re.fullmatch(r"(-9|-?99)9+(\.9+)?", f"{value:.7g}") is not None


def _short(value: float) -> int | float:
    return int(value) if value.is_integer() and abs(value) < 1e15 else value
