"""The kinds of encoding: text, and columns whose target is a class, yes or no, a number or their own future."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from seqexp.data.batching.lanes import any_present
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence, blocks
from seqexp.data.encoding import Encoding, class_key, yes_or_no
from seqexp.data.scaling import FARTHEST_INPUT, FARTHEST_TARGET, Scale, fill_forward
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.window import Window
from seqexp.errors import SourceFailed, UserError


@dataclass(frozen=True, kw_only=True)
class TextEncoding(Encoding):
    """Each token's target is the next one."""

    vocabulary: Vocabulary

    predicts = "tokens"
    reads_its_targets = True

    @property
    def outputs(self) -> int:
        return len(self.vocabulary)

    @property
    def unit(self) -> str:
        return {"word": "words", "char": "characters"}[self.vocabulary.level]

    @property
    def end_of_sentence(self) -> int:
        return self.vocabulary.end_of_sentence

    def length(self, sequence: Sequence) -> int:
        return len(sequence) - 1  # the last token is only a target

    def standing_alone(self, split: list[Sequence]) -> list[Sequence]:
        """Each line that is not empty, under its number."""
        edge, lines = self.end_of_sentence, []
        for text in split:
            tokens = np.concatenate([[edge], text.values, [edge]]).astype(np.int32)
            edges = np.flatnonzero(tokens == edge)
            prefix = f"{text.id}/" if len(split) > 1 else ""
            for index in np.flatnonzero(np.diff(edges) > 1).tolist():
                lines.append(Sequence(f"{prefix}{index + 1}", tokens[edges[index] : edges[index + 1] + 1]))
        return lines

    def step_names(self, inputs: np.ndarray) -> list[str]:
        return [self.vocabulary.tokens[token] for token in inputs]

    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return rng.integers(self.outputs, size=shape, dtype=np.int64)

    def steps(self, sequence: Sequence, number: int) -> Steps:
        return Steps(sequence.values[:-1], sequence.values[1:], number, sequence.first)

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        return _with_ids(window)


@dataclass(frozen=True, kw_only=True)
class ColumnEncoding(Encoding):
    """What all tasks on columns of numbers share."""

    input_scale: Scale

    @abstractmethod
    def truth(self, labels: np.ndarray | None, owner: str) -> np.ndarray:
        """[T,K] labels as targets, a row for each. For None, one row that is missing."""

    @abstractmethod
    def _with_targets(self, window: Window) -> Window: ...

    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        noise = rng.standard_normal((*shape, len(self.features)), np.float32)
        for name, levels in self.categories.items():
            noise[..., self.features.index(name)] = rng.integers(len(levels) + 1, size=shape)
        return noise

    def check_range(self, dataset: Dataset) -> None:
        limits = np.full(len(self.features), FARTHEST_INPUT)
        limits[self.target_features or []] = FARTHEST_TARGET
        for name, split in dataset.splits.items():
            for block in blocks(sequence.values for sequence in split):
                self.input_scale.check(block, self.features, f"The {name} split", limits)
            if self.target_scale and self.target_features is None:
                for block in blocks(one.labels for one in split if one.labels is not None):
                    self.target_scale.check(block.astype(float), self.targets, f"The {name} split", FARTHEST_TARGET)

    def steps(self, sequence: Sequence, number: int) -> Steps:
        values = truth = sequence.values
        if self.target_features is None:
            labels = None if self.last_only and sequence.unfinished else sequence.labels
            truth = self.truth(labels, f"Sequence {sequence.id}")
        if len(truth) != len(values):
            truth = np.broadcast_to(truth, (len(values), *truth.shape[1:]))
        if sequence.warmup:
            absent = np.full((sequence.warmup, *truth.shape[1:]), self.truth(None, "").flat[0])
            truth = np.concatenate([absent, truth[sequence.warmup :]])
        return Steps(values, truth, number, sequence.first)

    def live_steps(self, steps: Iterable[Any], number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for step in steps:
            inputs, label = step if isinstance(step, tuple) else (step, None)
            try:
                truth = inputs if self.target_features else self.truth(np.asarray(label)[None], f"Sequence {number}")[0]
            except ValueError:
                known = f"one of {list(self.classes[:20])}. List every class in data.classes"
                raise SourceFailed(
                    f"data.train, sequence {number}: the target {np.asarray(label).tolist()} is not "
                    f"{known if self.classes else 'a number, as the first were. Yield one kind of target'}."
                ) from None
            yield inputs, truth

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        inputs = fill_forward(
            standardised(window.inputs, window, self.input_scale, self.features), window.start, before
        )
        window = self._with_targets(window)
        return replace(window, inputs=inputs, scored=window.scored & window.end if self.last_only else window.scored)


class ClassEncoding(ColumnEncoding):
    """A step's target is one of `classes`. Several columns of `targets` name it by a 1 among zeros."""

    predicts = "classes"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def truth(self, labels: np.ndarray | None, owner: str) -> np.ndarray:
        given = [None] if labels is None else self.named(labels)
        try:
            return np.array([self._codes[class_key(label)] for label in given], np.int32)
        except KeyError as unknown:
            raise UserError(
                f"{owner} has the label {unknown}, which the training data lacks. "
                f"Its classes are {', '.join(map(str, self.classes[:20]))}. Train on data that holds every class."
            ) from None

    def named(self, labels: np.ndarray) -> list[Any]:
        """The class of each row of labels, known or not."""
        if labels.shape[1] == 1:
            return labels[:, 0].tolist()
        marks = _answers(labels, "The data") == 1
        if marks.sum(1).max(initial=0) > 1:
            raise UserError("A target has a 1 in several columns, and training's had one each. Train with head=labels.")
        return [self.classes[row.argmax()] if row.any() else None for row in marks]

    def _with_targets(self, window: Window) -> Window:
        return _with_ids(window)

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {None: -1} | {class_key(label): index for index, label in enumerate(self.classes)}


class LabelEncoding(ColumnEncoding):
    """Each of a step's `targets` is yes or no."""

    predicts = "labels"

    @property
    def outputs(self) -> int:
        return len(self.targets)

    def truth(self, labels: np.ndarray | None, owner: str) -> np.ndarray:
        return np.full((1, self.outputs), np.nan, np.float32) if labels is None else _answers(labels, owner)

    def _with_targets(self, window: Window) -> Window:
        return window if window.targets is None else replace(window, targets=window.targets.astype(np.float32))


@dataclass(frozen=True, kw_only=True)
class NumberEncoding(ColumnEncoding):
    """A step's targets are numbers."""

    target_scale: Scale

    predicts = "numbers"

    @property
    def outputs(self) -> int:
        return len(self.targets) * max(self.horizon, 1)

    def truth(self, labels: np.ndarray | None, owner: str) -> np.ndarray:
        if labels is None:
            return np.full((1, len(self.targets)), np.nan)
        return labels if labels.dtype.kind == "f" else labels.astype(np.float64)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        if self.horizon > 1:
            outputs = outputs.reshape(*outputs.shape[:-1], self.horizon, len(self.targets))
        return self.target_scale.undo(outputs)

    def _with_targets(self, window: Window) -> Window:
        targets, scored = window.targets, window.scored
        if targets is None:
            return window
        if self.target_features is not None and self.targets != self.features:
            targets = targets[..., self.target_features]
            scored = scored & any_present(targets)
        targets = standardised(targets, window, self.target_scale, self.targets).reshape(*scored.shape, -1)
        return replace(window, targets=targets, scored=scored)


class ForecastEncoding(NumberEncoding):
    """A step's targets are those of the next `horizon` steps."""

    reads_its_targets = True

    @cached_property
    def target_features(self) -> list[int] | None:
        return [self.features.index(name) for name in self.targets] if set(self.targets) <= set(self.features) else None

    def target_values(self, sequence: Sequence) -> np.ndarray:
        """[T,K]: a sequence's targets in the data's units, NaN where missing. Of a separated one, its own column."""
        if (columns := self.target_features) is None:
            return self.truth(sequence.labels, "") + np.zeros((len(sequence), 1))
        return sequence.values[:, columns if sequence.column is None else [columns[sequence.column]]]

    def farthest_lead(self, sequences: list[Sequence]) -> int:
        """The most steps from an origin to a target that is known. A plan's rows after the last one do not count."""
        known = (np.flatnonzero(~np.isnan(self.target_values(one)).all(axis=1)) for one in sequences)
        return max(int(at.max(initial=0)) + 1 - max(one.warmup, 1) for at, one in zip(known, sequences, strict=True))


def _answers(labels: np.ndarray, owner: str) -> np.ndarray:
    if (answers := yes_or_no(labels)) is None:
        raise UserError(f"{owner} has a target that is not yes or no. Write each as 1 or 0, true or false, yes or no.")
    return answers


def _with_ids(window: Window) -> Window:
    """A missing class is -1, and is not scored."""
    if window.targets is None:
        return window
    scored = window.scored & (window.targets >= 0)
    return replace(window, targets=np.where(scored, window.targets, 0).astype(np.int32), scored=scored)


def standardised(values: np.ndarray, window: Window, scale: Scale, names: tuple[str, ...]) -> np.ndarray:
    """Apply a scale, and refuse what overflows: a generator's steps, and new data, are first seen here."""
    scaled = scale.apply(values)
    if np.isinf(scaled).any():
        scale.check(values[window.valid], names, "The data", FARTHEST_INPUT)
        scaled[~window.valid] = 0
    return scaled
