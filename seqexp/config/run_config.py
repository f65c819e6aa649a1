"""A training run's config, as typed parts."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Annotated, Any, TypeVar

from annotated_types import Lt

from seqexp.backend.runtime import load_tensorflow
from seqexp.base.bounds import NO_EFFECT, Whole
from seqexp.base.environment_text import interpolations_in
from seqexp.base.passwords import redact
from seqexp.base.user_code import Code
from seqexp.config.components import component, component_class, target_of, typed
from seqexp.config.defaults import flatten, own_targets
from seqexp.data.batching.options import Batching
from seqexp.data.carry import Carry
from seqexp.data.dataset import Dataset
from seqexp.data.encoding import Encoding
from seqexp.data.repeats import without_repeats
from seqexp.data.source import Source
from seqexp.errors import UserError
from seqexp.nn.architecture import Architecture
from seqexp.nn.block import Block
from seqexp.nn.cell import Cell
from seqexp.nn.head import Head
from seqexp.nn.settings import ModelSettings
from seqexp.tasks.task import Task, TaskOption
from seqexp.tracking.settings import TrackingSettings
from seqexp.training.optim import Optim
from seqexp.training.settings import TrainerSettings

T = TypeVar("T")
GROUPS = ("data", "task", "batching", "carry", "cell", "block", "head", "optim")
PARTS = (*GROUPS, "cells")
"""The sections that name classes, and that are trusted one by one."""
SETTINGS = {"model": ModelSettings, "trainer": TrainerSettings, "tracking": TrackingSettings}
SECTIONS = (*GROUPS, *SETTINGS)
ABSENT = "(no such key)"
"""Among the changes to a config, it removes its key."""
_OF_THE_COMMAND = {"resume": None, "rerun": None, "edited": False, "replay": True, "trust": False}


@dataclass(frozen=True, kw_only=True)
class RunKeys:
    """The keys of `train` that are in no section.

    Args:
        seed: Random seed for initialisation, shuffling and dropout.
        resume: A run to continue. See docs/resume.md.
        rerun: A run to repeat from its saved config and code. See docs/repeating.md.
        edited: With `resume` or `rerun`, use your current code instead of the saved copy.
        replay: When resuming, replay a generator up to the checkpoint. false starts new sequences and tags the run
            `exact=false`.
        init_from: Start from this run's weights, vocabulary and scaling, or from Ascend weights. See
            docs/export.md#the-way-back.
        cells: Settings for each of `model.cells`, as in `cells.attention.span=256`.
        trust: Allow a saved run to import custom code. See docs/resume.md#trust.
        in_memory: The splits that `seqexp.fit` was handed, and that no file holds.
    """

    seed: Annotated[Whole, Lt(2**63)] = 0
    resume: Annotated[str | None, NO_EFFECT] = None
    rerun: Annotated[str | None, NO_EFFECT] = None
    edited: Annotated[bool, NO_EFFECT] = False
    replay: Annotated[bool, NO_EFFECT] = True
    init_from: str | None = None
    cells: dict[str, dict[str, Any]] | None = None
    trust: Annotated[bool, NO_EFFECT] = False
    in_memory: tuple[str, ...] = ()


class Config:
    """Plain, resolved values, and the parts that they describe. A part is built when it is first asked for.

    `choices` holds the option chosen for each group, and for `exp`. A group that is not `trusted` came from a
    store: it builds our own components alone. `code` is the version of the user's modules to build them from.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        choices: Mapping[str, str],
        trusted: Iterable[str] = PARTS,
        code: Code | None = None,
    ) -> None:
        self.values = copy.deepcopy(dict(values))
        self.choices = dict(choices)
        self.trusted = frozenset(trusted)
        self._code = code
        self._chosen: frozenset[str] = frozenset()
        self.expected_checksums: dict[str, str] = {}
        """Those of the data of the run that this one repeats."""

    def trusting(self, group: str) -> Config:
        """A copy for when the user has just chosen `group` themselves, and so means its code as it is now."""
        trusting = self.changed({})
        trusting.trusted, trusting._chosen = self.trusted | {group}, self._chosen | {group}
        return trusting

    def using(self, code: Code | None) -> Config:
        """A copy with this version of the user's modules. None is for their files as they are now."""
        using = self.changed({})
        using._code = code
        return using

    def differences(self, other: Config) -> dict[str, Any]:
        """The changes that turn `other`, which was resolved from this config, back into it."""
        own, theirs = flatten(self.values), flatten(other.values)
        return {key: own.get(key, ABSENT) for key in theirs | own if own.get(key, ABSENT) != theirs.get(key, ABSENT)}

    def __getstate__(self) -> dict[str, Any]:
        """Without the parts that were built: a worker builds them from `code`, which travels with it."""
        return vars(self.changed({}))

    @property
    def code(self) -> Code:
        """The user's modules, as they were when first needed. Every copy of the config builds its parts from these."""
        if self._code is None:
            self._code = Code.of(self.using(Code()).user_modules(), self._prepare)
        return self._code

    def user_modules(self) -> list[str]:
        """Each `package.module` or `file.py` beside ours that a trusted group names."""
        foreign = [target for section, target in self._foreign_targets() if section in self.trusted]
        modules = [target.rpartition(".")[0] for target in foreign]
        functions = self.source.foreign_code() if "data" in self.trusted else []
        return [*modules, *(name.rpartition(":")[0] or name for name in functions)]

    def check(self) -> Config:
        """Build every part that needs no TensorFlow, so that a mistake in any of them shows now."""
        for part in ("keys", "source", "task", "batching", "carry", "optim", "model", "trainer", "tracking"):
            getattr(self, part)
        self.batching.check()
        for section in (*self._cell_sections, "block"):
            self.check_trust(section)
        return self

    def changed(self, changes: Mapping[str, Any], choices: Mapping[str, str] | None = None) -> Config:
        """A copy with other values for some dotted keys."""
        changed = Config(self.values, {**self.choices, **(choices or {})}, self.trusted, self._code)
        changed._chosen, changed.expected_checksums = self._chosen, self.expected_checksums
        for key, value in changes.items():
            *sections, name = key.split(".")
            node = changed.values
            for section in sections:
                node[section] = node.get(section) or {}
                node = node[section]
            node[name] = value
            if value == ABSENT:
                del node[name]
        return changed

    @cached_property
    def keys(self) -> RunKeys:
        """The keys that are in no section."""
        return typed(RunKeys, {key: value for key, value in self.values.items() if key not in SECTIONS})

    @cached_property
    def source(self) -> Source:
        """The `data` group's source."""
        source = self._component(Source, "data", target_role=self.task.target_role)  # type: ignore[type-abstract]
        if "data" not in self.trusted and source.foreign_code():
            raise _untrusted("data", ", ".join(source.foreign_code()))
        return source

    @cached_property
    def task(self) -> TaskOption:
        """The `task` group's option, or the one that the head implies."""
        head = self._class(Head, "head")  # type: ignore[type-abstract]
        return self._component(TaskOption, "task").for_head(head.predicts)  # type: ignore[type-abstract]

    @cached_property
    def batching(self) -> Batching:
        """The `batching` group's option."""
        return self._component(Batching, "batching")  # type: ignore[type-abstract]

    @cached_property
    def carry(self) -> Carry:
        """The carry policy."""
        return self._component(Carry, "carry")  # type: ignore[type-abstract]

    @cached_property
    def optim(self) -> Optim:
        """The optimizer and its schedule."""
        return self._component(Optim, "optim")  # type: ignore[type-abstract]

    def cell(self, size: int, layer: int = 0) -> Cell:
        """The cell of a layer, with so many units."""
        sections = self._cell_sections
        return self._component(Cell, sections[layer % len(sections)], size=size)  # type: ignore[type-abstract]

    @property
    def _cell_sections(self) -> list[str]:
        return [f"cells.{name}" for name in self.model.cells or ()] or ["cell"]

    def architecture(self, task: Task) -> Architecture:
        """The model for a fitted task, without its weights."""
        block, head = partial(self._component, Block, "block"), partial(self._component, Head, "head")  # type: ignore[type-abstract]
        learned = self.carry.initial == "learned"
        cells = [partial(self.cell, layer=layer) for layer in range(len(self._cell_sections))]
        return Architecture(self.model, cells, task.encoding, learned, block, head, task.inputs, task.default_head)

    def sized(self, task: Task) -> Config:
        """A copy whose `model.hidden` is what `model.parameters` asks for, if that is set."""
        if not self.model.parameters:
            return self
        return self.changed({"model.hidden": self.architecture(task).nearest(self.model.parameters).settings.hidden})

    def with_decisions(self, dataset: Dataset) -> Config:
        """A copy with the values that the source and the task decided. A source that wraps another may lack keys."""
        changes = {f"data.{key}": value for key, value in dataset.decided.items() if hasattr(self.source, key)}
        changes |= self.task.decisions(dataset, self.values)
        return self.changed(changes) if changes else self

    @cached_property
    def model(self) -> ModelSettings:
        """The `model` keys."""
        return typed(ModelSettings, self.values.get("model"), "model")

    @cached_property
    def trainer(self) -> TrainerSettings:
        """The `trainer` keys."""
        return typed(TrainerSettings, self.values.get("trainer"), "trainer")

    @cached_property
    def tracking(self) -> TrackingSettings:
        """The `tracking` keys."""
        return typed(TrackingSettings, self.values.get("tracking"), "tracking")

    def read(self, given: Mapping[str, Any] | None = None, encoding: Encoding | None = None) -> Dataset:
        """The data. `given` holds the splits that are in memory, and `encoding` is an earlier run's."""
        dataset = self.begin_reading(given, encoding)
        with ExitStack() as on_error:
            if dataset.stream:
                on_error.callback(dataset.stream.close)
            for name in list(dataset.pending):
                dataset.wait_for(name)
            on_error.pop_all()
        return dataset

    def begin_reading(self, given: Mapping[str, Any] | None = None, encoding: Encoding | None = None) -> Dataset:
        """As `read`, but a generator's held-out splits may still be `pending`."""
        for name in self.keys.in_memory:
            if name not in (given or {}) and not self.values["data"].get(name):
                raise UserError(
                    f"This run's {name} data was given in memory, and is not stored. Name a file (input= to analyze, "
                    f'data.test= to evaluate), or resume with the data again: seqexp.fit(["resume=RUN"], {name}=...).'
                )
        task = self.task.name

        def read(source: Source) -> Dataset:
            if given:
                from seqexp.data.sources import in_memory

                return in_memory.read(source, task, given, encoding)
            return source.read_again(task, encoding) if encoding else source.read(task)

        return self.read_by(read, given)

    def read_by(self, read: Callable[[Source], Dataset], given: Mapping[str, Any] | None) -> Dataset:
        """What `read` gives of the source, with the splits that the task needs, and `without_repeats`."""
        source = self.source
        with self.code.in_use():
            dataset = read(source)
            if keys := self.task.split_keys(dataset, source):
                dataset = read(replace(source, **keys))
                dataset.decided |= keys
        return self.without_repeats(dataset, given)

    def without_repeats(self, dataset: Dataset, given: Mapping[str, Any] | None = None) -> Dataset:
        """`dataset`, with no step scored that the model is fitted on. `given` holds the splits that are in memory."""
        if self.trainer.score_repeats:
            return dataset
        named = [name for name in ("valid", "test") if getattr(self.source, name) or name in (given or {})]
        return without_repeats(dataset, named, bool(self.trainer.refit))

    @property
    def run_name(self) -> str:
        """As in ptb-lstm-stateful."""
        first = self.choices.get("exp") or self.choices.get("data")
        return self.tracking.name or "-".join(
            filter(None, [first, self.choices.get("cell"), self.choices.get("carry")])
        )

    def to_store(self) -> dict[str, Any]:
        """The values as a run keeps them: with paths that hold from any folder, variables' names, and no password."""
        named = {key for key, value in self.values["data"].items() if interpolations_in(value)}
        anchors = {f"data.{key}": value for key, value in self.source.anchors().items() if key not in named}
        uri = self.tracking.uri and redact(self.tracking.uri)
        return self.changed(anchors | {"tracking.uri": uri} | _OF_THE_COMMAND).values

    def parameters(self) -> dict[str, Any]:
        """The flat values, each group's choice under the group's name, and the digest of any `code`."""
        flat = flatten(self.to_store())
        hidden = re.compile(r"(^|\.)_target_$|^tracking\.")
        shown = {key: value for key, value in flat.items() if not hidden.search(key) and key not in _OF_THE_COMMAND}
        return self.choices | shown | ({"code": self.code.digest} if self.code.files else {})

    def names_foreign_code(self) -> bool:
        """Whether opening this run again needs `trust`."""
        if interpolations_in(self.values):
            return True
        # A source of ours imports only to read.
        return bool(self._foreign_targets() or self.trusting("data").source.foreign_code())

    def check_trust(self, section: str) -> None:
        """Refuse a group, or a section such as `cells.lstm`, that is not trusted and names a class that is not ours."""
        group, values = self._section(section)
        target = target_of(values, group)
        if section.partition(".")[0] not in self.trusted and target not in own_targets(group):
            raise _untrusted(group, target)

    def _section(self, section: str) -> tuple[str, Any]:
        """The group of which a section is an option, and its values."""
        part, _, name = section.partition(".")
        return ("cell", (self.values.get(part) or {}).get(name)) if name else (part, self.values.get(part))

    def _targets(self) -> Iterator[tuple[str, str, str]]:
        """The section of `PARTS`, the group and the class of each part."""
        for section in (*GROUPS, *(f"cells.{name}" for name in self.values.get("cells") or ())):
            group, values = self._section(section)
            if section in GROUPS or "_target_" in values:  # `resume` may be given a key alone
                yield section.partition(".")[0], group, target_of(values, group)

    def _foreign_targets(self) -> list[tuple[str, str]]:
        return [(part, target) for part, group, target in self._targets() if target not in own_targets(group)]

    def _component(self, base: type[T], section: str, **given: Any) -> T:
        return component(self._class(base, section), self._section(section)[1], section, **given)

    def _class(self, base: type[T], section: str) -> type[T]:
        self.check_trust(section)
        group, values = self._section(section)
        if values["_target_"] in own_targets(group):
            return component_class(base, values, section, import_module)
        prepare_for(group, values["_target_"])
        code = Code() if section in self._chosen else self.code
        return component_class(base, values, section, partial(code.module, lasting=group != "data"))

    def _prepare(self) -> None:
        for part, group, target in self._targets():
            if part in self.trusted:
                prepare_for(group, target)


def prepare_for(group: str, target: str) -> None:
    """Before a user's part of the model imports TensorFlow, import it with our settings."""
    if group in ("cell", "block", "head") and target not in own_targets(group):
        load_tensorflow()


def _untrusted(group: str, code: str) -> UserError:
    return UserError(
        f"This run's {group} is code that is not part of seqexp: {code}. Importing it runs it. "
        "If you know where the run comes from, add trust=true."
    )
