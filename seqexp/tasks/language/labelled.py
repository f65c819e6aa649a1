"""A class, several labels or a number for each text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.sources.labelled.sentences import Sentence, as_sentence
from seqexp.data.window import Window
from seqexp.nn.head import Head
from seqexp.nn.inputs import Inputs
from seqexp.nn.settings import ModelSettings
from seqexp.tasks.language import tfidf
from seqexp.tasks.language.inputs import SpelledInputs
from seqexp.tasks.task import Baseline, Columns, ColumnTypes, Predictor, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class LabelledText(Task):
    """Classification or regression on text. The task `labels` knows the targets, and this one the text around them."""

    labels: Task

    name = "labelled_text"
    target_role = "auto"
    higher_is_better = ("baseline/tfidf",)
    advice = "With few texts, start from something: model.vectors, or init_from. See docs/text-labels.md."

    def fit(self, dataset: Dataset) -> Encoding:
        return self.labels.fit(dataset)

    def with_encoding(self, encoding: Encoding) -> Task:
        return self.labels.with_encoding(encoding)

    @property
    def unit(self) -> str:
        return "texts" if self.encoding.last_only else "tokens"

    def check(self, dataset: Dataset) -> None:
        """Refuse a label that training lacks by its file and line."""
        for sentence in map(as_sentence, dataset.valid + dataset.test):
            self.steps(replace(sentence, id=f"{sentence.id} ({sentence.place})"), 0)
        self.labels.check(dataset)

    def steps(self, sequence: Sequence, number: int) -> Steps:
        return self.labels.steps(sequence, number)

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        return self.labels.encode(window, before)

    def inputs(self, encoding: Encoding, settings: ModelSettings) -> Inputs:
        return SpelledInputs(encoding, settings)

    def objective(self, head: Head) -> str:
        return self.labels.objective(head)

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        baselines = self.labels.baselines(train, test)
        if self.encoding.last_only:
            baselines += tfidf.baselines(self.encoding.predicts, self._examples(train), self._examples(test))
        return baselines

    def _examples(self, split: list[Sequence]) -> tfidf.Examples:
        truths: Any = (self.steps(sequence, 0).truth for sequence in split)
        targets = np.array([truth[-1] for truth in truths])
        return tfidf.Examples([as_sentence(sequence).text for sequence in split], targets)

    def figure(self, predictor: Predictor, sequences: list[Sequence], split: str) -> Figure | None:
        return self.labels.figure(predictor, sequences, split)

    def column_types(self, head: Head) -> ColumnTypes:
        predicted, actual = self.labels.column_types(head)
        if self.encoding.classes:
            predicted = {"label": predicted["label"], "probability": "float"} | predicted
        return ColumnTypes(predicted, {name: kind for name, kind in actual.items() if name != "score"})

    def rows(self, head: Head, sequence: Sequence, steps: np.ndarray, outputs: np.ndarray, actual: bool) -> Columns:
        """The user's own row, and after it what the last step predicts."""
        last = steps == len(sequence) - 1
        rows = self.labels.rows(head, sequence, steps[last], outputs[last], actual)
        ids = rows.pop("id")
        del rows["position"]
        if self.encoding.classes:
            rows = {"label": rows["label"], "probability": head.predict(outputs[last]).max(axis=1)} | rows
        own = self._own_cells(as_sentence(sequence), taken=rows.keys())
        return {"id": ids} | {name: np.full(len(ids), cell, object) for name, cell in own.items()} | rows

    def _own_cells(self, sentence: Sentence, taken: Iterable[str]) -> dict[str, str | None]:
        """A column that has the name of one of ours becomes `input_NAME`. The target's is there as `actual`."""
        taken = set(taken)
        cells = {}
        for name, cell in sentence.cells.items():
            if name in taken and name in self.encoding.targets:
                continue
            while name in taken or name in cells:
                name = f"input_{name}"
            cells[name] = cell
        return cells

    def sequence_rows(self, pieces: Iterable[Columns]) -> Iterator[Columns]:
        return iter(pieces)

    def why_not_generate(self) -> str | None:
        return self.labels.why_not_generate()
