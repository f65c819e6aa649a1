"""The metric against a model's size, its training time or a setting: the points of `scaling.pdf`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from seqexp.comparison.comparison import Comparison
from seqexp.comparison.groups import Group
from seqexp.config.components import unknown_key
from seqexp.config.settings import format_settings
from seqexp.errors import UserError

_SIZE_KEYS = ("model.parameters", "model.hidden", "model.layers", "model.embedding")
_BUDGET_KEYS = ("trainer.max_targets", "trainer.max_steps", "trainer.epochs")


class Measure(NamedTuple):
    """Something that a run logs, to put on the x axis."""

    metric: str
    label: str
    keys: tuple[str, ...]
    """The settings that are varied to change it."""


MEASURES = {
    "parameters": Measure("model/parameters", "parameters", _SIZE_KEYS),
    "state_size": Measure("model/state_size", "state size (numbers a lane)", _SIZE_KEYS),
    "seconds": Measure("speed/training_seconds", "training time (seconds)", _SIZE_KEYS + _BUDGET_KEYS),
}


@dataclass(frozen=True)
class Line:
    """The groups that differ only in what moves them along the x axis, and in their tuned keys."""

    settings: dict[str, Any]
    points: list[tuple[Any, Group]]
    """Each group with its x."""

    def to_json(self) -> dict[str, Any]:
        """The line as `result.json` holds it."""
        points = [
            {"x": x, "mean": group.mean(), "low": min(group.values()), "high": max(group.values())}
            for x, group in self.points
        ]
        return {"settings": self.settings, "points": points}


def keys_along(x: str) -> tuple[str, ...]:
    """The settings that vary along a line."""
    return MEASURES[x].keys if x in MEASURES else (x,)


def label(x: str) -> str:
    """The x axis' label."""
    return MEASURES[x].label if x in MEASURES else x


def lines(comparison: Comparison, x: str) -> list[Line]:
    """The line of the best group comes first. A group that has no `x` is left out."""
    joined = {*keys_along(x), *comparison.tuned}
    found: dict[str, Line] = {}
    for group in comparison.groups:
        value = group.mean(MEASURES[x].metric) if x in MEASURES else group.value(x)
        if value is not None:
            settings = {key: setting for key, setting in group.settings.items() if key not in joined}
            found.setdefault(format_settings(settings), Line(settings, [])).points.append((value, group))
    if not found:
        raise _nothing_to_draw(comparison, x)
    for line in found.values():
        line.points.sort(key=lambda point: (0, point[0]) if type(point[0]) in (int, float) else (1, str(point[0])))
    return list(found.values())


def _nothing_to_draw(comparison: Comparison, x: str) -> UserError:
    known = {*MEASURES, *(key for group in comparison.groups for key in group.parameters)}
    if x not in known:
        return UserError(f"x={x}: {unknown_key(x, known)}")
    others = ", ".join(name for name in MEASURES if name != x)
    return UserError(f"x={x}: no ranked run has a value for it. Choose from {others}, or a key that the runs vary.")
