"""`task=next_token`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from seqexp.backend.runtime import Tensor
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence, blocks
from seqexp.data.encoding import Encoding
from seqexp.data.limits import check_fits
from seqexp.data.sources.text import Line
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.head import Head, Metrics
from seqexp.nn.heads.tokens import perplexity
from seqexp.tasks.language.model import log_probabilities
from seqexp.tasks.task import Baseline, Columns, ColumnTypes, Task, places, with_class_ids

_STRETCH = 128
"""Ids that came with no tokenizer have no lines, and are studied in stretches of so many."""


class NextToken(Task):
    """Predict the next token. Its table has a row for each token, with the token's log probability."""

    name = "next_token"
    target_role = "future"

    def fit(self, dataset: Dataset) -> Encoding:
        if dataset.vocabulary is None:
            raise UserError(f"task={self.name} needs text, and this data is numbers. Use task=next_step.")
        if dataset.train[0].labels is not None:
            raise UserError(f"task={self.name} is for plain text, and this text has labels. Use task=auto.")
        return Encoding(task=self.name, predicts="tokens", vocabulary=dataset.vocabulary)

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokens that the model knows."""
        assert self.encoding.vocabulary
        return self.encoding.vocabulary

    @property
    def unit(self) -> str:
        return self.vocabulary.unit

    def length(self, sequence: Sequence) -> int:
        return len(sequence) - 1  # the last token is only a target

    def steps(self, sequence: Sequence, number: int) -> Steps:
        return Steps(sequence.values[:-1], sequence.values[1:], number, sequence.first)

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        """A separator begins a document, also where several lie in one sequence."""
        start = window.start
        if self.vocabulary.separator:
            start = start | (window.valid & (window.inputs == self.vocabulary.edge))
        targets = None if window.targets is None else window.targets.astype(np.int32)
        return with_class_ids(replace(window, inputs=window.inputs.astype(np.int32), targets=targets, start=start))

    def examples(self, split: list[Sequence]) -> list[Sequence]:
        """Each document, or else each line that is not empty, under its number."""
        vocabulary = self.vocabulary
        edge, lines = vocabulary.edge, []
        check_fits(16 * sum(map(len, split)), "Dividing this split into lines", "Choose a smaller one, or give input=.")
        if edge is None:
            return [text for text in self.documents(split, _STRETCH) if len(text) > 1]
        for text in split:
            tokens = np.concatenate([[edge], text.values, [edge]]).astype(np.int32)
            edges = np.flatnonzero(tokens == edge)
            found = np.flatnonzero(np.diff(edges) > 1).tolist()
            prefix = f"{text.id}/" if len(split) > 1 else ""
            for index in found:
                name = text.id if vocabulary.separator and len(found) == 1 else f"{prefix}{index + 1}"
                lines.append(Sequence(name, tokens[edges[index] : edges[index + 1] + 1]))
        return lines

    def documents(self, split: list[Sequence], length: int) -> list[Sequence]:
        """A single plain text has none, and is cut into stretches."""
        if self.vocabulary.separator:
            return self.examples(split)
        return split if len(split) > 1 else self._stretches(split[0], length)

    def _stretches(self, text: Sequence, length: int) -> list[Sequence]:
        return [Sequence(str(at), text.values[at : at + length + 1]) for at in range(0, len(text) - 1, length)]

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        return [Baseline("unigram", "perplexity", self._unigram_perplexity(train, test))]

    def failure(self, metrics: Metrics, dataset: Dataset) -> str | None:
        """A perplexity above the vocabulary's size is worse than that of a uniform guess."""
        name, split = list(dataset.splits.items())[-1]
        score = metrics.get(f"{name}/perplexity", 0)
        if score <= len(self.vocabulary):
            return None
        return (
            f"The model did not learn: its {name} perplexity is {score:,.2f}, where a uniform guess has "
            f"{len(self.vocabulary):,} and the unigram baseline {self._unigram_perplexity(dataset.train, split):,.2f}. "
            "Try another optim.lr, or train for longer."
        )

    def _unigram_perplexity(self, train: list[Sequence], scored: list[Sequence]) -> float:
        """Of the tokens' frequencies in `train`, with one added to each count."""
        seen_K, scored_K = self._target_counts(train) + 1, self._target_counts(scored)
        return perplexity(-float(scored_K @ np.log(seen_K / seen_K.sum())) / max(scored_K.sum(), 1))

    def _target_counts(self, split: list[Sequence]) -> np.ndarray:
        counts_K = np.zeros(len(self.vocabulary), np.int64)
        for tokens in blocks(sequence.values[1:] for sequence in split):
            counts_K += np.bincount(tokens.astype(np.int32), minlength=len(counts_K))
        return counts_K

    def column_types(self, head: Head) -> ColumnTypes:
        return ColumnTypes({"token": "string", "log_probability": "float", "unknown": "boolean"}, {})

    def table_outputs(self, outputs_TBK: Tensor, window: Window) -> np.ndarray:
        return log_probabilities(outputs_TBK, window.targets)

    def rows(self, head: Head, sequence: Sequence, steps: np.ndarray, outputs: np.ndarray, actual: bool) -> Columns:
        """An unknown token has no log probability: that of `<unk>` is for all of them together, and so is high."""
        ids = sequence.values[steps + 1]
        tokens = (
            [sequence.tokens[step + 1] for step in steps] if isinstance(sequence, Line) else self.vocabulary.names(ids)
        )
        unknown = ids == self.vocabulary.unknown
        scores = np.where(unknown, np.nan, outputs)
        return places(sequence, steps) | {
            "token": np.array(tokens, object),
            "log_probability": scores,
            "unknown": unknown,
        }

    def sequence_rows(self, pieces: Iterable[Columns]) -> Iterator[Columns]:
        for line, own in groupby(pieces, key=lambda piece: piece["id"][0]):
            scores = np.concatenate([piece["log_probability"] for piece in own])
            known = scores[~np.isnan(scores)]
            unknown = len(scores) - len(known)
            has_score = len(known) > 1 or not unknown  # its end alone says nothing about a line of unknown words
            total = float(known.sum(dtype=np.float64)) if has_score else np.nan
            yield {
                "id": np.array([line], object),
                "tokens": np.array([len(scores)]),
                "unknown": np.array([unknown]),
                "log_probability": np.array([total]),
                "perplexity": np.array([perplexity(-total / max(len(known), 1))]),
            }

    def why_not_generate(self) -> str | None:
        return None

    def next_inputs(self, head: Head, outputs_BK: np.ndarray, draw: Callable[[np.ndarray], int]) -> np.ndarray:
        logits_BK = outputs_BK.copy()
        if self.vocabulary.unknown not in (None, self.vocabulary.edge):
            logits_BK[:, self.vocabulary.unknown] = -np.inf
        return np.array([draw(logits_K) for logits_K in logits_BK], np.int32)
