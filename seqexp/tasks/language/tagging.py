"""`task=tagging`: a tag for each word of a sentence."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from seqexp.base.plain_text import counted, listing
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.sources.labelled.sentences import Tagged, as_tagged
from seqexp.data.spelling import folded
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.head import Head, Metrics
from seqexp.nn.inputs import Inputs
from seqexp.nn.settings import ModelSettings
from seqexp.tasks.figures import confusion_figure
from seqexp.tasks.language import spans
from seqexp.tasks.language.inputs import SpelledInputs
from seqexp.tasks.task import Baseline, Columns, ColumnTypes, Evaluator, Predictor, Task, with_class_ids

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Tagging(Task):
    """Predict each word's tag. A word of several tokens is tagged at its last."""

    name = "tagging"
    target_role = "class"
    higher_is_better = (*spans.METRICS, "baseline/commonest_tag")

    def fit(self, dataset: Dataset) -> Encoding:
        if not isinstance(dataset.train[0], Tagged):
            raise UserError(f"task={self.name} needs a tag for each word. Use data=conll, or task=auto.")
        counts = Counter(_tags(dataset.train))
        classes = tuple(sorted(counts))
        if len(classes) < 2:
            raise UserError(
                f"Every training word has the tag {listing(list(classes))}. Name the column of tags with data.target."
            )
        return Encoding(
            task=self.name,
            predicts="classes",
            vocabulary=dataset.vocabulary,
            targets=dataset.label_names,
            classes=classes,
            counts=tuple(counts[tag] for tag in classes),
            dialect=dataset.dialect,
        )

    @property
    def unit(self) -> str:
        return "words"

    @cached_property
    def has_spans(self) -> bool:
        """Whether the tags mark spans, as BIO tags do."""
        return spans.mark_spans(self.encoding.classes)

    @cached_property
    def _ids(self) -> dict[object, int]:
        return {None: -1} | {tag: index for index, tag in enumerate(self.encoding.classes)}

    def check(self, dataset: Dataset) -> None:
        for name, split in dataset.splits.items():
            unknown = Counter(tag for tag in _tags(split) if tag not in self._ids)
            if not unknown:
                continue
            if name == "train":
                raise UserError(
                    f"The training data has the tags {listing(list(unknown))}, which the stored run lacks. "
                    "Train without init_from, or on data with that run's tags."
                )
            dataset.notes.append(
                f"The {name} split has {counted(unknown.total(), 'word')} with a tag that training lacks "
                f"({listing(list(unknown))}). Each counts as a mistake."
            )

    def steps(self, sequence: Sequence, number: int) -> Steps:
        """A tag that training lacks gets the id after the last class, which the model never predicts."""
        tags = [None] * len(sequence) if sequence.labels is None else sequence.labels[:, 0].tolist()
        unknown = len(self.encoding.classes)
        return Steps(sequence.values, np.array([self._ids.get(tag, unknown) for tag in tags], np.int32), number)

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        return with_class_ids(window)

    def inputs(self, encoding: Encoding, settings: ModelSettings) -> Inputs:
        return SpelledInputs(encoding, settings)

    def objective(self, head: Head) -> str:
        return "span_f1" if self.has_spans else head.headline

    def evaluator(self, head: Head, sequences: list[Sequence]) -> Evaluator | None:
        return _SpanScores(head, list(map(as_tagged, sequences))) if self.has_spans else None

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        """Each word gets the tag that it has most often in training, and an unseen word the commonest of all."""
        seen: dict[str, Counter[str]] = defaultdict(Counter)
        for sentence in map(as_tagged, train):
            for word, tag in zip(sentence.words, sentence.tags, strict=True):
                seen[folded(word)][tag] += 1
        usual = {word: tags.most_common(1)[0][0] for word, tags in seen.items()}
        commonest = self.encoding.classes[int(np.argmax(self.encoding.counts))]
        counts, hits = spans.SpanCounts(), []
        for sentence in map(as_tagged, test):
            guesses = [usual.get(folded(word), commonest) for word in sentence.words]
            counts.add(sentence.tags, guesses)
            hits += [guess == tag for guess, tag in zip(guesses, sentence.tags, strict=True)]
        if self.has_spans:
            return [Baseline("commonest_tag", "span_f1", counts.metrics()["span_f1"])]
        return [Baseline("commonest_tag", "accuracy", float(np.mean(hits)))]

    def figure(self, predictor: Predictor, sequences: list[Sequence], split: str) -> Figure | None:
        def of_known_tags(window: Window) -> Window:
            assert window.targets is not None
            return replace(window, scored=window.scored & (window.targets < len(self.encoding.classes)))

        found = predictor.windows(sequences)
        scores = ((of_known_tags(window), predictor.head.point(outputs)) for window, outputs in found)
        return confusion_figure(self.encoding, scores, split)

    def column_types(self, head: Head) -> ColumnTypes:
        return ColumnTypes({"token": "string", "tag": "string", "probability": "float"}, {"actual": "string"})

    def rows(self, head: Head, sequence: Sequence, steps: np.ndarray, outputs: np.ndarray, actual: bool) -> Columns:
        """A row for each word. `position` counts the words."""
        sentence = as_tagged(sequence)
        _, rows_W, words_W = np.intersect1d(steps, sentence.word_ends, return_indices=True)
        probabilities_WK = head.predict(outputs[rows_W])
        rows = {
            "id": np.full(len(words_W), sentence.id, object),
            "position": words_W,
            "token": np.array(sentence.words, object)[words_W],
            "tag": np.array(self.encoding.classes, object)[probabilities_WK.argmax(axis=1)],
            "probability": probabilities_WK.max(axis=1),
        }
        if actual:
            rows["actual"] = np.array(sentence.tags, object)[words_W] if sentence.tags else np.full(len(words_W), None)
        return rows

    def sequence_rows(self, pieces: Iterable[Columns]) -> Iterator[Columns]:
        raise UserError("A tagger gives a row for each word, and per=sequence asks for one a sentence. Leave it out.")


class _SpanScores(Evaluator):
    """Gathers each sentence's predicted tags, for a span may cross a window's edge."""

    names: ClassVar[tuple[str, ...]] = spans.METRICS

    def __init__(self, head: Head, sentences: list[Tagged]) -> None:
        self.head, self.sentences = head, sentences
        self.starts = np.cumsum([0, *map(len, sentences)])
        self.predicted = np.zeros(self.starts[-1], int)

    def add(self, window: Window, outputs_NK: np.ndarray) -> None:
        steps_N = self.starts[window.sequence[window.scored]] + window.position[window.scored]
        self.predicted[steps_N] = self.head.point(outputs_NK).argmax(axis=1)

    def metrics(self) -> Metrics:
        tags = np.array(self.head.encoding.classes, object)[self.predicted]
        counts = spans.SpanCounts()
        for sentence, start in zip(self.sentences, self.starts, strict=False):
            counts.add(sentence.tags, tags[start + sentence.word_ends])
        return counts.metrics()


def _tags(split: list[Sequence]) -> Iterator[str]:
    return (tag for sentence in split for tag in as_tagged(sentence).tags)
