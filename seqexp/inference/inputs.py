"""New data for a trained run: files, arrays, DataFrames and strings, as sequences with the run's columns."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from seqexp.config.components import typed
from seqexp.config.run_config import Config
from seqexp.data.arrays.layouts import lay_out
from seqexp.data.dataset import SPLITS, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.memory import is_frame
from seqexp.data.source import Source
from seqexp.data.sources.numeric import Numeric
from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.runs.saved import Saved

_ROW_KEYS = frozenset({"id", "time", "time_format", "missing", "decimal", "interval", "max_gap"})


class Inputs:
    def __init__(self, saved: Saved) -> None:
        self.config, self.encoding = saved.config, saved.encoding

    @cached_property
    def source(self) -> Source:
        """The run's source. It need not be trusted for the generator that fed it, which new data does not need."""
        if "data" in self.config.trusted:
            return self.config.source
        return self.config.changed({f"data.{name}": None for name in SPLITS}).source

    @cached_property
    def known_source(self) -> Source | None:
        """None for a user's own source that is not trusted: data in memory can do without it."""
        with suppress(UserError):
            return self.source
        return None

    def file(self, path: str | None) -> list[Sequence]:
        if not path:
            raise UserError("input is not set. Name the new data with input=PATH.")
        return self.source.read_input(path, self.encoding)

    def read(self, data: Any) -> list[Sequence]:
        """One for each array or string, or for each id of a DataFrame. A string is a path unless the run reads text."""
        vocabulary = self.encoding.vocabulary
        if isinstance(data, os.PathLike) or (isinstance(data, str) and not vocabulary):
            return self.file(os.fspath(data))
        if vocabulary:
            texts = [data] if isinstance(data, str) or is_frame(data) or not np.iterable(data) else list(data)
            if not all(isinstance(text, str) for text in texts):
                raise UserError("This run reads text. Give a list of strings.")
            return [Sequence(str(number), vocabulary.encode_line(text)) for number, text in enumerate(texts, 1)]
        if is_frame(data):
            source = self.known_source
            table = source if isinstance(source, Table) else table_settings(self.config)
            named = "id" in data and "id" not in self.encoding.features
            return self.frame(data, table or Table(id="id" if named else None))
        return self.arrays(list(data) if isinstance(data, Iterator) else data)

    def frame(self, frame: Any, table: Table) -> list[Sequence]:
        sequences = table.read_input(frame, self.encoding)
        if not table.listed("id"):  # a file would lend its name
            for number, sequence in enumerate(sequences):
                sequence.id = str(number)
        return sequences

    def arrays(self, data: Any) -> list[Sequence]:
        features = self.encoding.features
        if isinstance(data, list | tuple) and all(hasattr(one, "shape") and one.shape[:1] == (0,) for one in data):
            return [Sequence(str(number), np.zeros((0, len(features)))) for number in range(len(data))]
        if isinstance(data, list | tuple):
            data = [one[list(features)] if is_frame(one) and set(features) <= set(one) else one for one in data]
        sequences = [Sequence(str(number), values) for number, values in enumerate(lay_out(data, "The input").values)]
        if isinstance(self.known_source, Numeric):
            return self.known_source.as_trained(sequences, self.encoding, "The input", scored=False)
        if (width := sequences[0].values.shape[1]) != len(features):
            raise UserError(
                f"The input has {width} features, and the run was trained on {len(features)}. "
                f"Give these columns, in this order: {', '.join(features)}."
            )
        return sequences


def table_settings(config: Config) -> Table | None:
    """How the run turns rows into sequences, if it reads tables. This imports no source of the user's."""
    values = config.values["data"]
    return typed(Table, {key: values[key] for key in _ROW_KEYS}, "data") if values.keys() >= _ROW_KEYS else None


def standing_alone(split: list[Sequence], encoding: Encoding) -> list[Sequence]:
    """A split as it is looked at after training: of text, each line that is not empty, under its number."""
    if (edge := encoding.end_of_sentence) is None:
        return split
    lines = []
    for text in split:
        tokens = np.concatenate([[edge], text.values, [edge]]).astype(np.int32)
        edges = np.flatnonzero(tokens == edge)
        prefix = f"{text.id}/" if len(split) > 1 else ""
        for index in np.flatnonzero(np.diff(edges) > 1).tolist():
            lines.append(Sequence(f"{prefix}{index + 1}", tokens[edges[index] : edges[index + 1] + 1]))
    return lines


def input_length(sequence: Sequence, encoding: Encoding) -> int:
    """The steps that the model takes. A text's last token is only a target."""
    return len(sequence) - bool(encoding.vocabulary)
