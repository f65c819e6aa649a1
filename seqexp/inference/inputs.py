"""New data for a trained run: files, arrays, DataFrames and strings, as sequences with the run's columns."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from seqexp.base.plain_text import listing
from seqexp.config.components import typed
from seqexp.config.run_config import Config
from seqexp.data.dataset import SPLITS, Sequence
from seqexp.data.objects import ColumnOrder, as_frame, column_names, frame_of, is_frame, named_values, unmasked
from seqexp.data.source import Source
from seqexp.data.sources.arrays.axes import like_training
from seqexp.data.sources.arrays.layouts import lay_out
from seqexp.data.sources.labelled.conll import Conll
from seqexp.data.sources.labelled.sentences import Encoder
from seqexp.data.sources.numeric import Numeric
from seqexp.data.sources.table import Table
from seqexp.data.sources.text import Line, Text
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import UserError
from seqexp.tasks.task import Task

_ROW_KEYS = frozenset({"id", "time", "time_format", "missing", "decimal", "interval", "max_gap"})


class NewData(ABC):
    """Reads what a user hands to a trained run."""

    def __init__(self, task: Task, config: Config) -> None:
        self.task, self.encoding, self.config = task, task.encoding, config

    @abstractmethod
    def read(self, data: Any) -> list[Sequence]:
        """The sequences of a file, or of data in memory."""

    @abstractmethod
    def chunk(self, chunk: Any, first: bool) -> Sequence:
        """The steps of what a stream is fed, with an empty id unless they name one. `first`: it has had none yet."""

    def with_future(self, chunk: Any, future: Any) -> Sequence:
        """The steps of a stream's chunk, and after them those that give the known inputs' future."""
        raise UserError("future= is for a forecast with data.known. Leave it out.")

    @cached_property
    def source(self) -> Source:
        """The run's source. It need not be trusted for the generator that fed it, which new data does not need."""
        if "data" in self.config.trusted:
            return self.config.source
        return self.config.changed({f"data.{name}": None for name in SPLITS}).source

    @cached_property
    def trusted_source(self) -> Source | None:
        """None for a user's own source that is not trusted: data in memory can do without it."""
        with suppress(UserError):
            return self.source
        return None

    @cached_property
    def table(self) -> Table | None:
        """How the run turns rows into sequences, if it reads tables."""
        return self.trusted_source if isinstance(self.trusted_source, Table) else table_settings(self.config)

    def file(self, path: str | None) -> list[Sequence]:
        """The sequences of the file that `input=` names."""
        if not path:
            raise UserError("input is not set. Name the new data with input=PATH.")
        return list(map(self.task.completed, self.source.read_input(path, self.encoding)))


class NewText(NewData):
    """A sequence for each string, or for each line of a `Path`."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The run's tokens."""
        assert self.encoding.vocabulary
        return self.encoding.vocabulary

    def read(self, data: Any) -> list[Sequence]:
        if isinstance(data, os.PathLike):
            return self.file(os.fspath(data))
        texts = [data] if isinstance(data, str) or is_frame(data) or not np.iterable(data) else list(data)
        if not all(isinstance(text, str) for text in texts):
            raise UserError("This run reads text. Give a list of strings.")
        return [Line.of(number, text, self.vocabulary) for number, text in enumerate(texts, 1)]

    def chunk(self, chunk: Any, first: bool) -> Sequence:
        vocabulary = self.vocabulary
        tokens = vocabulary.tokenize(chunk) if isinstance(chunk, str) else chunk
        if not isinstance(tokens, list | tuple) or not all(isinstance(token, str) for token in tokens):
            raise UserError("This run reads text. Feed it a string, or a list of tokens.")
        start = [vocabulary.edge] if first and vocabulary.edge is not None else []
        return Sequence("", np.array([*start, *vocabulary.encode_input(list(tokens))], np.int32))


class NewSentences(NewData):
    """A sequence for each string, or for each row of a DataFrame or a `Path`. A tagger takes lists of words too."""

    @cached_property
    def _tags_words(self) -> bool:
        return isinstance(self.source, Conll)

    def _encoder(self) -> Encoder:
        """A new one for each call, for it remembers every word, and a server lives long."""
        assert self.encoding.vocabulary
        return Encoder(self.encoding.vocabulary)

    def read(self, data: Any) -> list[Sequence]:
        if isinstance(data, os.PathLike):
            return self.file(os.fspath(data))
        data = frame_of(data) if isinstance(data, Mapping) else as_frame(data)
        if is_frame(data) and isinstance(self.source, Text):
            return self.source.labelled().read_new(data, "input", self.encoding, needs_labels=False)
        texts = [data] if isinstance(data, str) or is_frame(data) or not np.iterable(data) else list(data)
        encoder = self._encoder()
        return [self._sequence(encoder, number, text) for number, text in enumerate(texts, 1)]

    def chunk(self, chunk: Any, first: bool) -> Sequence:
        if self._tags_words:
            return Sequence("", self._sequence(self._encoder(), 1, chunk).values)
        if not isinstance(chunk, str):
            raise UserError("This run reads text. Feed it a string of whole words.")
        return Sequence("", self._encoder().steps(chunk)[1])

    def _sequence(self, encoder: Encoder, number: int, text: Any) -> Sequence:
        if not self._tags_words:
            if not isinstance(text, str):
                raise UserError("This run reads text. Give a list of strings, or a DataFrame.")
            return encoder.sentence(number, text, {self.config.values["data"]["column"]: text})
        words = encoder.words(text) if isinstance(text, str) else text
        if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
            raise UserError("This run tags words. Give each sentence as a string, or as a list of its words.")
        return encoder.tagged(number, list(words), [])


class NewColumns(NewData):
    """A sequence for each array, or for each id of a DataFrame or a file. A string is a path."""

    def chunk(self, chunk: Any, first: bool) -> Sequence:
        chunk = self._by_name(chunk)
        if _has_no_rows(chunk) or (isinstance(chunk, list | tuple) and not chunk):
            return Sequence("0", np.zeros(0))
        if is_frame(chunk):
            table = _as_far_as_given(self._table_for(chunk), chunk)
            sequences, has_id = self.frame(chunk, table), bool(table.listed("id"))
        else:
            flat = np.ndim(np.array(chunk, object) if isinstance(chunk, list | tuple) else chunk) == 1
            steps = [chunk] if flat and len(self.encoding.features) > 1 else chunk  # one step of several features
            sequences, has_id = self._arrays([steps]), False
        if len(sequences) > 1:
            raise UserError(
                f"This chunk holds {len(sequences)} sequences, and a stream follows one. Give each its own."
            )
        return sequences[0] if has_id else replace(sequences[0], id="")

    def with_future(self, chunk: Any, future: Any) -> Sequence:
        chunk, future = self._by_name(chunk), self._by_name(future)
        if is_frame(chunk):
            import pandas as pd

            ids = (table_settings(self.config) or Table()).listed("id")
            future = pd.DataFrame(unmasked(future) if np.ma.isMA(future) else future).assign(
                **{name: chunk[name].iloc[-1] for name in ids if name in chunk}
            )
            return self.chunk(pd.concat([chunk, future]), False)
        return Sequence("0", np.vstack([self.chunk(part, False).values for part in (chunk, future)]))

    def read(self, data: Any) -> list[Sequence]:
        if isinstance(data, os.PathLike | str):
            return self.file(os.fspath(data))
        data = self._by_name(list(data) if isinstance(data, Iterator) else data)
        if is_frame(data):
            return self.frame(data, self._table_for(data))
        return self._arrays(like_training(data, getattr(self.trusted_source, "axes", None)))

    def frame(self, frame: Any, table: Table) -> list[Sequence]:
        """The sequences of a DataFrame, with the columns that `table` names."""
        sequences = table.read_input(frame, self.encoding)
        if not table.listed("id"):  # a file would lend its name
            for number, sequence in enumerate(sequences):
                sequence.id = str(number)
        return list(map(self.task.completed, sequences))

    def _table_for(self, frame: Any) -> Table:
        named = "id" in frame and "id" not in self.encoding.features
        return self.table or Table(id="id" if named else "none").resolved()

    @cached_property
    def _array_columns(self) -> dict[str, str]:
        """For a run on arrays that came as DataFrames: the feature that each of their columns became."""
        return {name: f"f{at}" for at, name in enumerate(ColumnOrder.of(self.encoding.dialect).names)}

    @cached_property
    def _has_names(self) -> bool:
        """Whether the training data's columns had names. Without any, only their order can be told."""
        return bool(self._array_columns) or not all(re.fullmatch(r"f\d+", name) for name in self.encoding.features)

    def _by_name(self, data: Any) -> Any:
        """Whatever names its columns, as a DataFrame under the run's names. Anything else comes back as it is."""
        if values := self._named_values(data):
            data = frame_of(values)
        elif isinstance(data, list) and data and all(map(self._named_values, data)):
            data = list(map(self._named_values, data))
        data = as_frame(data)
        return data.rename(columns=self._array_columns) if self._array_columns and is_frame(data) else data

    def _named_values(self, data: Any) -> Mapping[Any, Any]:
        """A row's, or a dictionary's columns. A Series of one feature's steps has none, whatever its labels."""
        features, values = self.encoding.features, named_values(data)
        must_be_named = isinstance(data, Mapping) or (self._has_names and len(features) > 1)
        if not values or not (must_be_named or values.keys() & {*features, *self._array_columns}):
            return {}
        times, label = self.table.listed("time") if self.table else [], getattr(data, "name", None)
        return {times[0]: label, **values} if len(times) == 1 and isinstance(label, date) else values

    def _coded(self, frame: Any) -> Any:
        """A DataFrame's features as an array holds them: in the run's order, and with codes for categories."""
        if absent := [name for name in self.encoding.features if name not in frame]:
            original = {feature: name for name, feature in self._array_columns.items()}
            lacking = listing([original.get(name, name) for name in absent])
            raise UserError(f"The input lacks {lacking}. Give it the columns of the training data.")
        frame = frame[list(self.encoding.features)]
        if not self.encoding.categories or not len(frame):
            return frame
        table = table_settings(self.config) or Table()
        cells = Table(missing=table.missing, decimal=table.decimal, thousands=table.thousands, spelling=table.spelling)
        return cells.resolved().read_input(frame, self.encoding)[0].values

    def _arrays(self, data: Any) -> list[Sequence]:
        features = self.encoding.features
        by_name = False
        if isinstance(data, list | tuple):
            if all(map(_has_no_rows, data)):
                return [Sequence(str(number), np.zeros((0, len(features)))) for number in range(len(data))]
            data = list(map(self._by_name, data))
            named = [
                bool(names) and (self._has_names or set(features) <= set(names)) for names in map(column_names, data)
            ]
            data = [self._coded(item) if is_named else item for item, is_named in zip(data, named, strict=True)]
            by_name = all(named)
        sequences = [Sequence(str(number), values) for number, values in enumerate(lay_out(data, "The input").values)]
        if isinstance(self.trusted_source, Numeric) and not by_name:
            return self.trusted_source.as_trained(sequences, self.encoding, "The input", scored=False)
        width = sequences[0].values.shape[1]
        if width != len(features):
            raise UserError(
                f"The input has {width} features, and the run was trained on {len(features)}. "
                f"Give these columns, in this order: {', '.join(features)}."
            )
        return sequences


def _as_far_as_given(table: Table, frame: Any) -> Table:
    """A stream's rows need no id and no time: they are then taken as its next steps."""
    given = {str(name).casefold() for name in (*frame.columns, *frame.index.names)}
    if frame.index.inferred_type in ("datetime64", "period"):
        given.add("index")

    def lacks(key: str) -> bool:
        names = [name.casefold() for name in table.listed(key)]
        return bool(names) and given.isdisjoint(names) and not any(map(str.isdecimal, names))

    if lacks("id"):
        table = replace(table, id="none")
    if lacks("time"):
        table = replace(
            table, time="none", time_format=None, interval="none", closed=[], max_gap=None, aggregate="mean"
        )
    return table


def _has_no_rows(data: Any) -> bool:
    return getattr(data, "shape", ())[:1] == (0,)


def table_settings(config: Config) -> Table | None:
    """How the run turns rows into sequences, if it reads tables. This imports no source of the user's."""
    values = config.values["data"]
    keys = values.keys() & {*_ROW_KEYS, "aggregate", "closed", "thousands", "spelling"}
    if not values.keys() >= _ROW_KEYS:
        return None
    return typed(Table, {key: values[key] for key in keys}, "data").resolved()


def new_data(task: Task, config: Config) -> NewData:
    """The reader for a run's kind of input: text, or columns."""
    if not task.encoding.vocabulary:
        return NewColumns(task, config)
    return NewText(task, config) if task.encoding.predicts == "tokens" else NewSentences(task, config)
