"""Tasks: what the model is to predict."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Literal

import numpy as np

from seqexp.base.bounds import Count
from seqexp.data.dataset import Dataset, blocks
from seqexp.data.encoding import Encoding, class_key, plain_label, yes_or_no
from seqexp.data.encoding_kinds import ClassEncoding, ForecastEncoding, LabelEncoding, NumberEncoding, TextEncoding
from seqexp.data.scaling import Scale
from seqexp.errors import UserError
from seqexp.tasks.forecast.series import SeriesKeys, fit_series

Arrays = list[np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Task(SeriesKeys, ABC):
    """Says what the model is to predict, and fits the `Encoding` for it. All tasks share their keys, for `auto`.

    Those of `SeriesKeys` are among them.

    Args:
        horizon: The later steps that a forecast predicts at each step.
        scored: Score `every` step of a sequence, or only its `last`. `auto` is `last` where each sequence has one
            target.
    """

    horizon: Count = 1
    scored: Literal["auto", "every", "last"] = "auto"

    name: ClassVar[str]

    @abstractmethod
    def fit(self, dataset: Dataset) -> Encoding:
        """Fit the encoding, on the training split alone."""

    def _refuse_horizon(self) -> None:
        if keys := ["horizon"] * (self.horizon != 1) + self.series_keys:
            raise UserError(f"task.{keys[0]} is for forecasts, and this task is {self.name}. Use task=forecast.")

    def _inputs(self, dataset: Dataset) -> dict[str, Any]:
        """The fields of an encoding that every task on numbers shares."""
        if dataset.vocabulary:
            raise UserError(f"task={self.name} needs numbers, and this data is text. Use task=next_token.")
        scale = _scale(dataset, [sequence.values for sequence in dataset.train], len(dataset.features))
        codes = np.array([name in dataset.categories for name in dataset.features])
        scale = Scale(np.where(codes, 0.0, scale.mean), np.where(codes, 1.0, scale.deviation))
        known = {name: getattr(dataset, name) for name in ("features", "habits", "categories")}
        return known | {"task": self.name, "input_scale": scale}

    def _labels(self, dataset: Dataset) -> list[np.ndarray]:
        labels = [sequence.labels for sequence in dataset.train if sequence.labels is not None]
        if not labels:
            raise UserError(
                f"task={self.name} needs targets, and the training data has none. Give data.labels for arrays, "
                "data.target for a table or (input, target) steps for a generator; or use task=forecast."
            )
        return labels

    def _last_only(self, dataset: Dataset, labels: list[np.ndarray]) -> bool:
        if self.scored != "auto":
            return self.scored == "last"
        return dataset.stream is None and all(len(label) == 1 for label in labels)


class NextToken(Task):
    """Predict the next word or character."""

    name = "next_token"

    def fit(self, dataset: Dataset) -> Encoding:
        if dataset.vocabulary is None:
            raise UserError("task=next_token needs text, and this data is numbers. Use task=forecast.")
        self._refuse_horizon()
        if self.scored == "last":
            raise UserError("task.scored=last has no meaning for text: every token is scored. Leave it out.")
        return TextEncoding(task=self.name, vocabulary=dataset.vocabulary)


class Forecast(Task):
    """Predict the next `horizon` steps of some columns."""

    name = "forecast"

    def fit(self, dataset: Dataset) -> Encoding:
        inputs = self._inputs(dataset)
        if self.scored == "last":
            raise UserError("task.scored=last has no meaning for a forecast: a last step has no target. Leave it out.")
        others = {*dataset.categories, *dataset.known}
        targets = dataset.forecast or tuple(name for name in dataset.features if name not in others)
        if not targets or set(targets) & dataset.categories.keys():
            raise UserError("A forecast is of numbers, and not of data.categories. Name a numeric data.target.")
        if set(targets) <= set(dataset.features):
            target_scale = inputs["input_scale"].select([dataset.features.index(name) for name in targets])
        elif targets == dataset.label_names:
            target_scale = _scale(dataset, self._labels(dataset), len(targets))
        else:
            unknown = next(name for name in targets if name not in dataset.features)
            raise UserError(f'data.target: there is no feature "{unknown}". Choose from {", ".join(dataset.features)}.')
        plain = ForecastEncoding(**inputs, targets=targets, target_scale=target_scale, horizon=self.horizon)
        return fit_series(self, plain, dataset) if self.series_keys or dataset.known else plain


class Regression(Task):
    """Predict numbers: one set a sequence, or one a step."""

    name = "regression"

    def fit(self, dataset: Dataset) -> Encoding:
        self._refuse_horizon()
        inputs, labels = self._inputs(dataset), self._labels(dataset)
        try:
            target_scale = _scale(dataset, labels, len(dataset.label_names))
        except ValueError:
            raise UserError("task=regression needs labels that are numbers. Use task=classification.") from None
        if len(dataset.label_names) > 1 and (answers := _answers(labels)) is not None:
            kind = "one-hot classes" if _is_one_hot(answers) else "yes-or-no labels"
            dataset.warnings.append(
                f"The targets look like {kind}, and are learned as numbers. Use task=classification."
            )
        last_only = self._last_only(dataset, labels)
        return NumberEncoding(**inputs, targets=dataset.label_names, target_scale=target_scale, last_only=last_only)


class Classification(Task):
    """Predict a class: one a sequence, or one a step. Several yes-or-no columns are labels, unless they are one-hot."""

    name = "classification"

    def fit(self, dataset: Dataset) -> Encoding:
        self._refuse_horizon()
        inputs, labels, names = self._inputs(dataset), self._labels(dataset), dataset.label_names
        last_only = self._last_only(dataset, labels)
        inputs |= {"targets": names, "last_only": last_only}
        scored = [
            one.labels[-1:] if last_only else np.broadcast_to(one.labels, (len(one), len(names)))
            for one in dataset.train
            if one.labels is not None
        ]
        return self._encoding(dataset, inputs, labels, scored)

    def _encoding(self, dataset: Dataset, inputs: dict[str, Any], labels: Arrays, scored: Arrays) -> Encoding:
        names = dataset.label_names
        if len(names) > 1:
            if not _is_one_hot(answers := _required_answers(labels, names)):
                return _labelled(inputs, _required_answers(scored, names))
            numbered = names == tuple(f"label{index}" for index in range(len(names)))
            counts = np.nansum(_required_answers(scored, names), 0, np.float64).astype(int).tolist()
            return ClassEncoding(
                **inputs, classes=tuple(range(answers.shape[1])) if numbered else names, counts=tuple(counts)
            )
        seen = {class_key(label): plain_label(label) for block in blocks(labels) for label in set(block[:, 0].tolist())}
        seen |= {class_key(label): plain_label(label) for label in dataset.classes}
        classes = [label for label in seen.values() if label is not None]
        if len(classes) < 2:
            raise UserError(
                f'task=classification needs two classes or more, and the training data has {classes} in "{names[0]}". '
                "If the others begin after it, train on later steps too."
            )
        classes.sort(key=lambda label: (isinstance(label, str), label))
        found: Counter[str | None] = Counter()
        for block in blocks(scored):
            for label, count in Counter(block[:, 0].tolist()).items():
                found[class_key(label)] += count
        return ClassEncoding(**inputs, classes=tuple(classes), counts=tuple(found[class_key(one)] for one in classes))


class Labelling(Classification):
    """The classification that `head=labels` asks for: each column is yes or no, however many there are."""

    def _encoding(self, dataset: Dataset, inputs: dict[str, Any], labels: Arrays, scored: Arrays) -> Encoding:
        return _labelled(inputs, _required_answers(scored, dataset.label_names))


class Auto(Task):
    """Next token for text, regression for float labels, classification for other labels, and else a forecast."""

    name = "auto"

    def fit(self, dataset: Dataset) -> Encoding:
        labels = dataset.train[0].labels
        kind: type[Task]
        if dataset.vocabulary:
            kind = NextToken
        elif labels is None or dataset.forecast:
            kind = Forecast
        else:
            kind = Regression if labels.dtype.kind == "f" else Classification
        return kind(**{one.name: getattr(self, one.name) for one in fields(Task)}).fit(dataset)


def for_head(task: Task, predicts: str) -> Task:
    """The task that a head for this kind of target implies, where `task` leaves that open."""
    implied = {"classes": Classification, "labels": Labelling}.get(predicts)
    return implied(**asdict(task)) if implied and type(task) in (Auto, Classification) else task


def _answers(labels: Arrays) -> np.ndarray | None:
    found = []
    for block in blocks(labels):
        if (answers := yes_or_no(block)) is None:
            return None
        found.append(answers)
    return np.concatenate(found)


def _required_answers(labels: Arrays, names: tuple[str, ...]) -> np.ndarray:
    if (answers := _answers(labels)) is None:
        raise UserError(
            "task=classification needs one label a target, or columns that are all yes or no, and "
            f"{', '.join(names[:20])} hold other values. Give one column of classes, or use task=regression."
        )
    return answers


def _is_one_hot(answers: np.ndarray) -> bool:
    return bool((np.nansum(answers, 1) == 1)[~np.isnan(answers).all(1)].all())


def _labelled(inputs: dict[str, Any], answers: np.ndarray) -> Encoding:
    return LabelEncoding(
        **inputs, counts=tuple(np.concatenate([(answers == 0).sum(0), (answers == 1).sum(0)]).tolist())
    )


def _scale(dataset: Dataset, arrays: list[np.ndarray], width: int) -> Scale:
    return Scale.fit(arrays, width) if dataset.scale else Scale.identity(width)
