"""The part of the migration that lets a stored copy of a user's code import the names of formats 1 and 2."""

from __future__ import annotations

import ast
import importlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass, make_dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from seqexp.base.user_code.finding import Translator
from seqexp.config.components import annotations_of
from seqexp.data.batching.layout import Layout
from seqexp.data.batching.options import Batching
from seqexp.data.batching.readers import Steps
from seqexp.data.batching.strides import joined
from seqexp.data.carry import Carry
from seqexp.data.dataset import Dataset
from seqexp.data.encoding import Encoding, TargetKind
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.head import Head, Metrics
from seqexp.runs.migrate import MOVED, defaults_of_2, moved, table_keys
from seqexp.tasks import Classification, NextStep, Regression
from seqexp.tasks.auto import Auto
from seqexp.tasks.forecast.task import Forecast
from seqexp.tasks.language.task import NextToken
from seqexp.tasks.task import Task, TaskOption
from seqexp.training.optim import Optim


def translator(version: int) -> Translator | None:
    """For a module that was first stored in this format. None if it needs none."""
    return _Format2() if version < 3 else None


@dataclass(frozen=True)
class _Format2(Translator):
    def module(self, name: str) -> ModuleType:
        return _OldModule(name)

    def rewrite(self, tree: ast.Module) -> None:
        """The field `habits` of a dataset and of an encoding is `dialect`, unless the name is the module's own."""
        nodes = list(ast.walk(tree))
        if any("habits" in (getattr(node, "id", None), getattr(node, "name", None)) for node in _members(nodes)):
            return
        for node in nodes:
            if isinstance(node, ast.Attribute) and node.attr == "habits":
                node.attr = "dialect"
            elif isinstance(node, ast.keyword) and node.arg == "habits":
                node.arg = "dialect"


def _members(nodes: list[ast.AST]) -> list[ast.AST]:
    """What the classes among `nodes` define."""
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    return [getattr(member, "target", member) for node in classes for member in node.body]


class _OldModule(ModuleType):
    """One of our modules under its old name. It looks each of its names up where that is today."""

    def __getattr__(self, attribute: str) -> Any:
        name = f"{self.__name__}.{attribute}"
        if name in _REPLACED:
            return _REPLACED[name]
        held_moved_names = any(old.startswith(f"{name}.") for old in (*MOVED, *_REPLACED))
        if held_moved_names or _is_module(MOVED.get(name, name)):
            return _OldModule(name)
        module_name, _, attribute = moved(name).rpartition(".")
        if not _is_module(module_name):
            raise AttributeError(f"{name} is no longer part of seqexp")
        module = importlib.import_module(module_name)
        if attribute == "__all__":
            return getattr(module, "__all__", [public for public in vars(module) if not public.startswith("_")])
        found = getattr(module, attribute)
        return _as_it_was(found, name) if isinstance(found, type) else found


def _is_module(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:
        return False


@cache
def _as_it_was(kind: type, old_name: str) -> type:
    """A subclass with the old defaults, and old methods to call and override. If it needs neither, the class itself."""
    old_fields = _old_fields(kind, old_name) if is_dataclass(kind) else []
    bases = (*(old for base, old in ((Head, _OldHead), (Batching, _OldBatching)) if issubclass(kind, base)), kind)
    if old_fields:
        return make_dataclass(kind.__name__, old_fields, bases=bases, frozen=True, kw_only=True)
    return type(kind.__name__, bases, {}) if bases != (kind,) else kind


def _old_fields(kind: type, old_name: str) -> list[tuple[str, Any, Any]]:
    """The name, the type and the old default of each field whose default has changed."""
    defaults = dict(defaults_of_2()["classes"].get(old_name, {}))
    if "time_format" in defaults:
        defaults |= table_keys(defaults)
    if "valid_steps" in defaults:
        defaults["overlap"] = 0
    for group, base in {"batching": Batching, "carry": Carry, "optim": Optim}.items():
        if issubclass(kind, base):
            defaults |= defaults_of_2()["sections"][group]
    changed = []
    for key in fields(kind):
        old = defaults.get(key.name, key.default)
        old = tuple(old) if isinstance(old, list) else old
        if old != key.default:
            changed.append((key.name, annotations_of(kind)[key.name], old))
    return changed


class _OldHead:
    """`settled` returned the head, and `defeats` was given the baselines' scores."""

    def settled(self) -> Any:
        super().check()  # type: ignore[misc]
        return self

    def check(self) -> None:
        if self.settled() != self:
            raise UserError(
                f"The stored head {type(self).__name__} returns another head from `settled`, which is now `check` and "
                "returns nothing. Change your file, and add edited=true."
            )

    def defeats(self, metrics: Metrics, baselines: _Baselines) -> list[str]:
        return super().shortcomings(metrics, baselines.defeats)  # type: ignore[misc]

    def shortcomings(self, metrics: Metrics, defeats: list[str]) -> list[str]:
        return self.defeats(metrics, _Baselines(defeats))


class _OldBatching:
    """`settle` chose the batching, `shuffled` ordered an epoch, and `windows` cut it."""

    size: int
    window: int
    shuffle: bool

    def settle(self, dataset: Dataset) -> Batching:
        return super().resolve(dataset)  # type: ignore[misc]

    def resolve(self, dataset: Dataset) -> Batching:
        return self.settle(dataset)

    def shuffled(self, sequences: list[Steps], rng: np.random.Generator, horizon: int) -> list[Steps]:
        return [sequences[index] for index in rng.permutation(len(sequences))]

    def windows(self, sequences: Iterable[Steps], horizon: int = 0) -> Iterator[Window]:
        sequences, in_order = list(sequences), replace(self, shuffle=False)  # type: ignore[type-var]
        layout = super(_OldBatching, in_order).layout(np.array([len(steps.inputs) for steps in sequences]), None)  # type: ignore[misc]
        starts = range(0, layout.rows, self.window)
        return (layout.gather(sequences, start, start + self.window, horizon) for start in starts)

    def layout(self, lengths: np.ndarray, rng: np.random.Generator) -> Layout:
        """Read from the windows that the old methods make of blank sequences."""
        if all(getattr(type(self), name) is getattr(_OldBatching, name) for name in ("shuffled", "windows")):
            return super().layout(lengths, rng)  # type: ignore[misc]
        blank = [Steps(np.zeros(length, np.int8), None, number) for number, length in enumerate(lengths)]
        by_stride = replace(self, window=self.new_steps, stride=None)  # type: ignore[type-var, attr-defined]
        epoch = joined(*by_stride.windows(self.shuffled(blank, rng, 0) if self.shuffle else blank))
        lane, row = np.nonzero(epoch.start.T)
        return Layout(
            size=self.size,
            sequence=epoch.sequence[row, lane],
            offset=epoch.position[row, lane],
            length=np.nonzero(epoch.end.T)[1] + 1 - row,
            lane=lane,
            row=row,
            groups=[range(len(epoch.valid))],
        )


class _Baselines(dict[str, float]):
    """A head is no longer told the baselines' scores, only which of them it did not beat."""

    def __init__(self, defeats: list[str]) -> None:
        self.defeats = defeats

    def __missing__(self, name: str) -> float:
        return math.nan


@dataclass(frozen=True, kw_only=True)
class _OldTask(TaskOption):
    """It only fitted an encoding, whose kind decided the rest. All tasks had these keys."""

    horizon: int = 1
    scored: str = "auto"
    season: int | str = "auto"
    context: int | str | None = None
    scale: str = "global"
    transform: str = "none"
    channels: str = "together"

    @property
    def target_role(self) -> str:  # type: ignore[override]
        return {"regression": "number", "classification": "class", "auto": "auto"}.get(self.name, "future")

    def with_encoding(self, encoding: Encoding) -> Task:
        return Auto().with_encoding(encoding)


class _OldBuiltIn(_OldTask):
    """One of our tasks, for a user's subclass of it."""

    today: ClassVar[type[TaskOption]]

    def fit(self, dataset: Dataset) -> Encoding:
        keys = {key.name: getattr(self, key.name) for key in fields(_OldTask)}
        changed = {key.name for key in fields(_OldTask) if keys[key.name] != key.default}
        kind = self.today
        if kind in (NextStep, Auto) and (dataset.known or changed - {"horizon", "scored"}):
            kind = Forecast
            keys["context"] = self.context or ("auto" if self.scale == "rolling" else 1)
        elif kind is Auto:
            keys = {name: keys[name] for name in changed}
        return kind(**{key.name: keys[key.name] for key in fields(kind) if key.name in keys}).fit(dataset)


def _built_in(name: str, today: type[TaskOption]) -> type:
    return type(today.__name__, (_OldBuiltIn,), {"name": name, "today": today})


def _encoding(predicts: TargetKind, *, task: str, **values: Any) -> Encoding:
    given = {name: value for name, value in values.items() if value is not None}
    return Encoding(task="next_step" if task == "forecast" else task, predicts=predicts, **given)


_REPLACED: dict[str, Any] = {
    "seqexp.data.tasks.Task": _OldTask,
    "seqexp.data.tasks.Auto": _built_in("auto", Auto),
    "seqexp.data.tasks.Classification": _built_in("classification", Classification),
    "seqexp.data.tasks.Forecast": _built_in("forecast", NextStep),
    "seqexp.data.tasks.NextToken": _built_in("next_token", NextToken),
    "seqexp.data.tasks.Regression": _built_in("regression", Regression),
    "seqexp.data.encoding_kinds.ClassEncoding": partial(_encoding, "classes"),
    "seqexp.data.encoding_kinds.ForecastEncoding": partial(_encoding, "numbers"),
    "seqexp.data.encoding_kinds.LabelEncoding": partial(_encoding, "labels"),
    "seqexp.data.encoding_kinds.NumberEncoding": partial(_encoding, "numbers"),
    "seqexp.data.encoding_kinds.TextEncoding": partial(_encoding, "tokens"),
}
"""What stands in for each name that has no like today."""
