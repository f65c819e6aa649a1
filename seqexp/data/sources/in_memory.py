"""Data that a Python program hands over, read as the source of its kind would read a file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, TypeGuard

from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.objects import ColumnOrder, as_frame, is_frame
from seqexp.data.source import Source
from seqexp.data.sources.arrays.layouts import to_sequences
from seqexp.data.sources.generator import Function, Generator
from seqexp.data.sources.generator.functions import load_function
from seqexp.data.sources.npy import Npy
from seqexp.data.sources.table import Table
from seqexp.data.sources.text import Text
from seqexp.data.splits import named_splits
from seqexp.errors import UserError

Given = Mapping[str, Any]
"""The data of each split that is in memory."""

SOURCES: dict[str, type[Source]] = {"npy": Npy, "table": Table, "generator": Generator, "text": Text}


def with_frames(data: Any) -> Any:
    """A split, with each table whose columns have names as a DataFrame."""
    data = as_frame(data)
    return list(map(as_frame, data)) if isinstance(data, list) else data


def is_read_once(data: Any) -> bool:
    """Whether `data` is a list of sequences that their first pass uses up, such as running generators."""
    return isinstance(data, list | tuple) and any(isinstance(sequence, Iterator) for sequence in data)


def kind_of(given: Given, tabular: bool = False) -> str:
    """The option of the `data` group that reads all of `given`. A list of DataFrames is arrays, unless `tabular`."""
    kinds = {name: _kind(name, data, tabular) for name, data in given.items()}
    if "train" not in kinds:
        raise UserError(f"{next(iter(kinds))}= is given without train=. Give both, or name files with data.*.")
    for name, kind in kinds.items():
        if kind != kinds["train"]:
            raise UserError(f"train= is data={kinds['train']}, and {name}= is data={kind}. Give one kind of data.")
    return kinds["train"]


def read(source: Source, task: str, given: Given, encoding: Encoding | None = None) -> Dataset:
    """`source`'s settings, applied to `given`. Any other split is read from its file, or held out."""
    if is_labelled_text(source):
        if kind_of(given) != "table":
            raise UserError(
                "data.target names a column of labels. Give train= a DataFrame that has it beside the text."
            )
        return source.labelled().read(encoding, given)
    reader = _reader(source, given)
    if isinstance(reader, Table):
        return (reader.coding(encoding) if encoding else reader).read(task, **given)
    return reader.read(task)


def survey(source: Source, task: str, given: Given) -> Dataset:
    """As `read`, for `describe`."""
    if is_labelled_text(source):
        return read(source, task, given)
    reader = _reader(source, given)
    return reader.read(task, **given) if isinstance(reader, Table) else reader.survey(task)


def is_labelled_text(source: Source) -> TypeGuard[Text]:
    """Whether `source` reads a table of texts with their labels."""
    return isinstance(source, Text) and source.target is not None


def _reader(source: Source, given: Given) -> Source:
    kind = kind_of(given, isinstance(source, Table))
    if not isinstance(source, SOURCES[kind]):
        raise UserError(f"train= is data={kind}, which {type(source).__name__} does not read. Use data={kind}.")
    if isinstance(source, Table):
        return source
    settings = {key.name: getattr(source, key.name) for key in fields(SOURCES[kind])}
    reader = {"npy": _Arrays, "generator": _Functions, "text": _Lines}[kind]
    return reader(**settings | {name: f"{name}=" for name in given}, given=given)


def _kind(name: str, data: Any, tabular: bool) -> str:
    if is_frame(data) or (tabular and isinstance(data, list) and data and all(map(is_frame, data))):
        return "table"
    if callable(data) or is_read_once(data):
        return "generator"
    if isinstance(data, Iterator):
        raise UserError(
            f"{name}= is an iterator, of sequences or of steps. If it yields sequences, give the function that makes "
            f"it. If it is one sequence, give {name}=[iterator]."
        )
    if isinstance(data, Mapping):
        raise UserError(
            f"{name}= is a dictionary, of columns or of sequences. Give {name}=pandas.DataFrame(columns), "
            f"or {name}=list(sequences.values())."
        )
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise UserError(f"{name}= takes data, not a path. Name a file with data.{name}=, or give a list of lines.")
    return "text" if isinstance(data, list) and data and all(isinstance(line, str) for line in data) else "npy"


@dataclass(frozen=True, kw_only=True)
class _Arrays(Npy):
    given: Given
    order: ColumnOrder = field(default_factory=ColumnOrder)

    def read(self, task: str) -> Dataset:
        dataset = super().read(task)
        dataset.dialect |= self.order.dialect
        return dataset

    def _split(self, name: str, path: str | None, notes: list[str]) -> list[Sequence]:
        if name not in self.given:
            return super()._split(name, path, notes)
        data = self.given[name]
        content, labels = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
        content = self.order.of_sequences(content, f"{name}=")
        labels_name = f"The second item of {name}=(sequences, labels)"
        return to_sequences(content, f"{name}=", notes, labels, labels_name, self.axes)


@dataclass(frozen=True, kw_only=True)
class _Functions(Generator):
    given: Given

    def functions(self) -> dict[str, Function]:
        named = {name: path for name, path in named_splits(self).items() if name not in self.given}
        given = {name: data if callable(data) else partial(iter, data) for name, data in self.given.items()}
        return given | {name: load_function(path, f"data.{name}", {}) for name, path in named.items()}


@dataclass(frozen=True, kw_only=True)
class _Lines(Text):
    given: Given

    def texts(self) -> dict[str, str]:
        return {name: "".join(line.removesuffix("\n") + "\n" for line in lines) for name, lines in self.given.items()}
