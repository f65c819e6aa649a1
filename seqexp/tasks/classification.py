"""`task=classification`: one of several classes, or yes or no for each of several labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.data.dataset import Dataset, Sequence, blocks
from seqexp.data.encoding import Encoding, TargetKind
from seqexp.data.labels import Label, all_answers, class_key, count_classes, is_one_hot, plain_label, yes_or_no
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.head import Head
from seqexp.tasks.columns import ColumnTask, ScoredSteps, at_steps
from seqexp.tasks.figures import confusion_figure
from seqexp.tasks.task import Baseline, Columns, ColumnTypes, Predictor, Task, TaskOption, places, with_class_ids

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class _Classifier(ScoredSteps, ColumnTask):
    name = "classification"
    target_role = "class"

    def scored_labels(self, dataset: Dataset) -> tuple[list[np.ndarray], list[np.ndarray], bool]:
        """The training labels; the same with a row for each scored step; and whether those are the last steps alone."""
        labels = self.training_labels(dataset)
        if self.last_only(dataset, labels):
            return labels, [own[-1:] for own in labels], True
        lengths = [len(sequence) for sequence in dataset.train if sequence.labels is not None]
        rows = [np.broadcast_to(own, (length, own.shape[1])) for own, length in zip(labels, lengths, strict=True)]
        return labels, rows, False


class MultiLabel(_Classifier):
    """Predict yes or no for each column of the labels, however many there are. `head=labels` asks for it."""

    def fit(self, dataset: Dataset) -> Encoding:
        inputs = self.fit_inputs(dataset, "labels")
        _, scored, last_only = self.scored_labels(dataset)
        answers_NK = _training_answers(scored, dataset.label_names)
        counts = np.concatenate([(answers_NK == 0).sum(axis=0), (answers_NK == 1).sum(axis=0)])
        return replace(inputs, targets=dataset.label_names, counts=tuple(counts.tolist()), last_only=last_only)

    def truth(self, labels: np.ndarray | None, owner: str) -> np.ndarray:
        return np.full((1, self.encoding.outputs), np.nan, np.float32) if labels is None else _answers(labels, owner)

    def encode_targets(self, window: Window) -> Window:
        return window if window.targets is None else replace(window, targets=window.targets.astype(np.float32))

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        commonest_K = np.reshape(self.encoding.counts, (2, -1)).argmax(axis=0)
        right = count = 0
        for block in self.scored_truth(test):
            right += int((block == commonest_K).sum())
            count += int((~np.isnan(block)).sum())
        return [Baseline("majority", "accuracy", right / count)] if count else []

    def column_types(self, head: Head) -> ColumnTypes:
        names = self.encoding.targets
        predicted = {f"label_{name}": "long" for name in names} | {f"probability_{name}": "float" for name in names}
        return ColumnTypes(predicted, {f"actual_{name}": "float" for name in names})

    def rows(self, head: Head, sequence: Sequence, steps: np.ndarray, outputs: np.ndarray, actual: bool) -> Columns:
        parts = {"label": (outputs > 0).astype(np.int64), "probability": head.predict(outputs)}
        if actual:
            parts["actual"] = at_steps(self.truth(self.labels_of(sequence), f"Sequence {sequence.id}"), steps)
        rows = places(sequence, steps)
        for part, values_SK in parts.items():
            rows |= {f"{part}_{name}": values_SK[:, at] for at, name in enumerate(self.encoding.targets)}
        return rows


class Classification(_Classifier):
    """Predict a class: one a sequence, or one a step. Several yes-or-no columns are labels, unless they are one-hot."""

    def fit(self, dataset: Dataset) -> Encoding:
        inputs, names = self.fit_inputs(dataset, "classes"), dataset.label_names
        labels, scored, last_only = self.scored_labels(dataset)
        classes: tuple[Label, ...]
        if len(names) == 1:
            classes, found = _classes(dataset, labels), count_classes(scored)
            counts = [found[str(class_key(label))] for label in classes]
        elif is_one_hot(_training_answers(labels, names)):
            unnamed = names == tuple(f"label{index}" for index in range(len(names)))
            classes = tuple(range(len(names))) if unnamed else names
            counts = np.nansum(_training_answers(scored, names), 0, np.float64).astype(int).tolist()
        elif self.derives_labels:
            raise UserError(f"{type(self).__name__} makes several yes-or-no labels. Subclass MultiLabel for those.")
        else:
            return replace(MultiLabel(scored=self.scored).fit(dataset), task=self.name)
        return replace(inputs, targets=names, classes=classes, counts=tuple(counts), last_only=last_only)

    def with_encoding(self, encoding: Encoding) -> Task:
        if encoding.predicts == "labels":
            return MultiLabel(scored=self.scored).with_encoding(encoding)
        return super().with_encoding(encoding)

    def for_head(self, predicts: TargetKind) -> TaskOption:
        return MultiLabel(scored=self.scored) if predicts == "labels" and type(self) is Classification else self

    def truth(self, labels: np.ndarray | None, owner: str) -> np.ndarray:
        given = self._row_classes(labels)
        try:
            ids = {label: self._ids[class_key(label)] for label in dict.fromkeys(given)}
        except KeyError as unknown:
            classes = ", ".join(map(str, self.encoding.classes[:20]))
            raise UserError(
                f"{owner} has the label {unknown}, which the training data lacks. "
                f"Its classes are {classes}. Train on data that holds every class."
            ) from None
        return np.array([ids[label] for label in given], np.int32)

    def encode_targets(self, window: Window) -> Window:
        return with_class_ids(window)

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        learned, found = self._class_counts(train), self._class_counts(test)
        return [Baseline("majority", "accuracy", float(found[learned.argmax()] / found.sum()))] if found.any() else []

    def column_types(self, head: Head) -> ColumnTypes:
        probabilities = {f"probability_{name}": "float" for name in self.encoding.classes}
        return ColumnTypes({"label": "string"} | probabilities, {"actual": "string"})

    def rows(self, head: Head, sequence: Sequence, steps: np.ndarray, outputs: np.ndarray, actual: bool) -> Columns:
        classes, probabilities_SK = self.encoding.classes, head.predict(outputs)
        rows = places(sequence, steps) | {"label": np.array(classes, object)[probabilities_SK.argmax(axis=1)]}
        rows |= {f"probability_{name}": column for name, column in zip(classes, probabilities_SK.T, strict=True)}
        if actual:
            labels = self.labels_of(sequence)
            labels = at_steps(np.full((1, 1), None) if labels is None else labels, steps)
            rows["actual"] = np.array([plain_label(label) for label in self._row_classes(labels)], object)
        return rows

    def figure(self, predictor: Predictor, sequences: list[Sequence], split: str) -> Figure | None:
        scores = ((window, predictor.head.point(outputs)) for window, outputs in predictor.windows(sequences))
        return confusion_figure(self.encoding, scores, split)

    def _row_classes(self, labels: np.ndarray | None) -> list[Any]:
        """The class of each row of labels, whether training knew it or not."""
        if labels is None:
            return [None]
        if labels.shape[1] == 1:
            return labels[:, 0].tolist()
        marks = _answers(labels, "The data") == 1
        if marks.sum(axis=1).max(initial=0) > 1:
            raise UserError("A target has a 1 in several columns, and training's had one each. Train with head=labels.")
        return [self.encoding.classes[row.argmax()] if row.any() else None for row in marks]

    @cached_property
    def _ids(self) -> dict[str | None, int]:
        return {None: -1} | {class_key(label): index for index, label in enumerate(self.encoding.classes)}

    def _class_counts(self, sequences: list[Sequence]) -> np.ndarray:
        counts = np.zeros(len(self.encoding.classes), int)
        for ids in self.scored_truth(sequences):
            counts += np.bincount(ids[ids >= 0], minlength=len(counts))
        return counts


def _classes(dataset: Dataset, labels: list[np.ndarray]) -> tuple[Label, ...]:
    """The classes of one column of labels, in sorted order."""
    seen = {class_key(label): plain_label(label) for block in blocks(labels) for label in set(block[:, 0].tolist())}
    seen |= {class_key(label): plain_label(label) for label in dataset.classes}
    classes = [label for label in seen.values() if label is not None]
    if len(classes) < 2:
        raise UserError(
            f"task=classification needs two classes or more, and the training data has {classes} in "
            f'"{dataset.label_names[0]}". If the others begin after it, train on later steps too.'
        )
    return tuple(sorted(classes, key=lambda label: (isinstance(label, str), label)))


def _answers(labels: np.ndarray, owner: str) -> np.ndarray:
    answers = yes_or_no(labels)
    if answers is None:
        raise UserError(f"{owner} has a target that is not yes or no. Write each as 1 or 0, true or false, yes or no.")
    return answers


def _training_answers(labels: list[np.ndarray], names: tuple[str, ...]) -> np.ndarray:
    answers = all_answers(labels)
    if answers is None:
        raise UserError(
            "task=classification needs one label a target, or columns that are all yes or no, and "
            f"{', '.join(names[:20])} hold other values. Give one column of classes, or use task=regression."
        )
    return answers
