"""`task=next_token`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from seqexp.backend.runtime import Tensor
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.head import Head
from seqexp.tasks.language.model import log_probabilities
from seqexp.tasks.task import Columns, ColumnTypes, Task, places, with_class_ids


class NextToken(Task):
    """Predict the next word or character. Its table has a row for each token, with the token's log probability."""

    name = "next_token"
    target_role = "future"

    def fit(self, dataset: Dataset) -> Encoding:
        if dataset.vocabulary is None:
            raise UserError(f"task={self.name} needs text, and this data is numbers. Use task=next_step.")
        return Encoding(task=self.name, predicts="tokens", vocabulary=dataset.vocabulary)

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokens that the model knows."""
        assert self.encoding.vocabulary
        return self.encoding.vocabulary

    @property
    def unit(self) -> str:
        return {"word": "words", "char": "characters"}[self.vocabulary.level]

    def length(self, sequence: Sequence) -> int:
        return len(sequence) - 1  # the last token is only a target

    def steps(self, sequence: Sequence, number: int) -> Steps:
        return Steps(sequence.values[:-1], sequence.values[1:], number, sequence.first)

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        return with_class_ids(window)

    def examples(self, split: list[Sequence]) -> list[Sequence]:
        """Each line that is not empty, under its number."""
        edge, lines = self.vocabulary.end_of_sentence, []
        for text in split:
            tokens = np.concatenate([[edge], text.values, [edge]]).astype(np.int32)
            edges = np.flatnonzero(tokens == edge)
            prefix = f"{text.id}/" if len(split) > 1 else ""
            for index in np.flatnonzero(np.diff(edges) > 1).tolist():
                lines.append(Sequence(f"{prefix}{index + 1}", tokens[edges[index] : edges[index + 1] + 1]))
        return lines

    def column_types(self, head: Head) -> ColumnTypes:
        return ColumnTypes({"token": "string", "log_probability": "float"}, {})

    def table_outputs(self, outputs_TBK: Tensor, window: Window) -> np.ndarray:
        return log_probabilities(outputs_TBK, window.targets)

    def rows(self, head: Head, sequence: Sequence, steps: np.ndarray, outputs: np.ndarray, actual: bool) -> Columns:
        tokens = np.array(self.vocabulary.names(sequence.values[steps + 1]), object)
        return places(sequence, steps) | {"token": tokens, "log_probability": outputs}

    def why_not_generate(self) -> str | None:
        return None

    def next_inputs(self, head: Head, outputs_BK: np.ndarray, draw: Callable[[np.ndarray], int]) -> np.ndarray:
        return np.array([draw(logits_K) for logits_K in outputs_BK], np.int32)
