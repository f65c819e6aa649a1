"""What all tasks on columns of numbers share: standardised inputs, and targets that are made of the labels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence, blocks
from seqexp.data.encoding import Encoding, TargetKind
from seqexp.data.scaling import FARTHEST_INPUT, FARTHEST_TARGET, Scale, fill_forward
from seqexp.data.sources.labelled.sentences import Tagged, as_sentence
from seqexp.data.window import Window
from seqexp.errors import SourceFailed, UserError
from seqexp.tasks.language.labelled import LabelledText
from seqexp.tasks.task import Task


class ColumnTask(Task):
    """A task whose inputs are columns of numbers, or the tokens of a labelled text."""

    def with_encoding(self, encoding: Encoding) -> Task:
        task = super().with_encoding(encoding)
        return LabelledText(labels=task, encoding=encoding) if encoding.vocabulary else task

    def make_labels(self, sequence: Sequence) -> np.ndarray:
        """The labels to learn, from a sequence that has some. Override it to derive them from those that were read.

        Returns:
            [T,K] for a target at each step, or [1,K] for one of the whole sequence. NaN is a missing number.
        """
        assert sequence.labels is not None
        return sequence.labels

    @abstractmethod
    def truth(self, labels: np.ndarray | None, owner: str) -> np.ndarray:
        """[T,K] labels as targets, a row for each. For None, one row that is missing. An error names the `owner`."""

    @abstractmethod
    def encode_targets(self, window: Window) -> Window:
        """The window with its targets as the head takes them."""

    def labels_of(self, sequence: Sequence) -> np.ndarray | None:
        """What `make_labels` gives, or None for a sequence without labels."""
        return None if sequence.labels is None else self.make_labels(sequence)

    @property
    def derives_labels(self) -> bool:
        """Whether the task has a `make_labels` of its own."""
        return type(self).make_labels is not ColumnTask.make_labels

    def fit_inputs(self, dataset: Dataset, predicts: TargetKind) -> Encoding:
        """An encoding of the features, to which `fit` adds the targets."""
        if dataset.vocabulary:
            if not isinstance(self, ScoredSteps):
                raise UserError(
                    f"task={self.name} needs numbers, and this data is text. Use task=next_token, or task=auto."
                )
            if isinstance(as_sentence(dataset.train[0], self.name), Tagged):
                raise UserError(
                    f"task={self.name} is for one label a text, and these words have tags. Use task=tagging."
                )
            return Encoding(task=self.name, predicts=predicts, vocabulary=dataset.vocabulary, dialect=dataset.dialect)
        scale = fit_scale(dataset, [sequence.values for sequence in dataset.train], len(dataset.features))
        categorical = np.array([name in dataset.categories for name in dataset.features])
        return Encoding(
            task=self.name,
            predicts=predicts,
            features=dataset.features,
            input_scale=Scale(np.where(categorical, 0.0, scale.mean), np.where(categorical, 1.0, scale.deviation)),
            categories=dataset.categories,
            dialect=dataset.dialect,
        )

    def training_labels(self, dataset: Dataset) -> list[np.ndarray]:
        """The labels of each training sequence that has some."""
        if dataset.stream and self.derives_labels:
            raise UserError(
                f"task={self.name} makes its labels of whole sequences, and a generator's steps come one by one. "
                "Have the generator yield the targets, or save its sequences to a file."
            )
        labels = [self.make_labels(sequence) for sequence in dataset.train if sequence.labels is not None]
        if not labels:
            raise UserError(
                f"task={self.name} needs targets, and the training data has none. Give data.labels for arrays, "
                "data.target for a table or (input, target) steps for a generator; or use task=next_step."
            )
        return labels

    def scored_truth(self, sequences: list[Sequence]) -> Iterator[np.ndarray]:
        """The targets of the scored steps, in blocks, with the missing ones still among them."""
        truths = (self.steps(sequence, 0).truth for sequence in sequences)
        return blocks(truth[-1:] if self.encoding.last_only else truth for truth in truths if truth is not None)

    def check(self, dataset: Dataset) -> None:
        """Refuse a number that overflows now, and not once the training is over."""
        encoding = self.encoding
        if encoding.vocabulary:
            return
        limits = np.full(len(encoding.features), FARTHEST_INPUT)
        limits[encoding.target_features or []] = FARTHEST_TARGET
        for name, split in dataset.splits.items():
            for block in blocks(sequence.values for sequence in split):
                encoding.input_scale.check(block, encoding.features, f"The {name} split", limits)

    def steps(self, sequence: Sequence, number: int) -> Steps:
        values = truth = sequence.values
        if self.encoding.target_features is None:
            unknown = self.encoding.last_only and sequence.unfinished
            truth = self.truth(None if unknown else self.labels_of(sequence), f"Sequence {sequence.id}")
        if len(truth) != len(values):
            truth = np.broadcast_to(truth, (len(values), *truth.shape[1:]))
        if sequence.warmup:
            missing = np.full((sequence.warmup, *truth.shape[1:]), self.truth(None, "").flat[0])
            truth = np.concatenate([missing, truth[sequence.warmup :]])
        return Steps(values, truth, number, sequence.first)

    def live_steps(self, steps: Iterable[Any], number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for step in steps:
            inputs, label = step if isinstance(step, tuple) else (step, None)
            if self.encoding.target_features:
                yield inputs, inputs
            else:
                yield inputs, self._live_truth(np.asarray(label), number)

    def _live_truth(self, label: np.ndarray, number: int) -> np.ndarray:
        try:
            return self.truth(label[None], f"Sequence {number}")[0]
        except ValueError:
            expected = "a number, as the first were. Yield one kind of target"
            if classes := self.encoding.classes:
                expected = f"one of {list(classes[:20])}. List every class in data.classes"
            raise SourceFailed(
                f"data.train, sequence {number}: the target {label.tolist()} is not {expected}."
            ) from None

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        encoding = self.encoding
        inputs = window.inputs
        if not encoding.vocabulary:
            inputs = standardised(inputs, window, encoding.input_scale, encoding.features)
            inputs = fill_forward(inputs, window.start, before)
        window = self.encode_targets(window)
        scored = window.scored & window.end if encoding.last_only else window.scored
        return replace(window, inputs=inputs, scored=scored)


@dataclass(frozen=True, kw_only=True)
class ScoredSteps:
    """The key of the tasks that learn labels.

    Args:
        scored: Score every step, or only the last. `auto` means `last` if each sequence has one target.
    """

    scored: Literal["auto", "every", "last"] = "auto"

    def last_only(self, dataset: Dataset, labels: list[np.ndarray]) -> bool:
        """Whether only the last steps of sequences with these training `labels` are scored."""
        if self.scored != "auto":
            return self.scored == "last"
        return dataset.stream is None and all(len(label) == 1 for label in labels)


def fit_scale(dataset: Dataset, arrays: list[np.ndarray], width: int) -> Scale:
    """The scale of some [T,width] arrays of the training data, unless the source has turned scaling off."""
    return Scale.fit(arrays, width) if dataset.scale else Scale.identity(width)


def standardised(values: np.ndarray, window: Window, scale: Scale, names: tuple[str, ...]) -> np.ndarray:
    """Apply a scale, and refuse what overflows: a generator's steps, and new data, are first seen here."""
    scaled = scale.apply(values)
    if np.isinf(scaled).any():
        scale.check(values[window.valid], names, "The data", FARTHEST_INPUT)
        scaled[~window.valid] = 0
    return scaled


def at_steps(labels: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The rows of [T,K] labels at `steps`. The one row of a whole sequence stands for each of its steps."""
    return labels[np.minimum(steps, len(labels) - 1)]
