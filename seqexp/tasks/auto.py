"""`task=auto`: the task that the keys, the head and the data imply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from seqexp.base.bounds import Count
from seqexp.data.dataset import Dataset
from seqexp.data.encoding import Encoding, TargetKind
from seqexp.data.labels import all_answers
from seqexp.data.sources.labelled.sentences import Tagged
from seqexp.errors import UserError
from seqexp.tasks.classification import Classification, MultiLabel
from seqexp.tasks.columns import ScoredSteps
from seqexp.tasks.forecast.bounds import Bounds
from seqexp.tasks.forecast.task import Forecast
from seqexp.tasks.language.tagging import Tagging
from seqexp.tasks.language.task import NextToken
from seqexp.tasks.next_step import NextStep
from seqexp.tasks.regression import Regression
from seqexp.tasks.task import Task, TaskOption

_FORECAST_KEYS = ("horizon", "context", "scale", "transform", "channels", "mase_season", "bounds", "simulated")
_FORECAST_DATA_KEYS = ("target", "known", "calendar")


@dataclass(frozen=True, kw_only=True)
class Auto(ScoredSteps, TaskOption):
    """`next_token` for text, `regression` for float labels, `classification` for other labels, and else `next_step`.

    Words with tags get `tagging`, and a text with a label is treated as any other labelled sequence.
    Several columns of 0 and 1 are classified, though they are floats.
    Keys that ask for a forecast have replaced it before the data is read: see `asks_for_forecast`.
    Its own keys are only passed on, so `NextStep` and `Forecast` describe them.
    """

    horizon: Count | None = None
    season: Count | Literal["auto"] = "auto"
    context: Count | Literal["auto"] | None = None
    scale: str | None = None
    transform: str | None = None
    channels: str | None = None
    mase_season: Count | Literal["auto"] | None = None
    simulated: float | Literal["auto"] | None = None
    full_test: bool | None = None
    new_series: bool | None = None
    bounds: Bounds | None = None

    name = "auto"
    target_role = "auto"

    def fit(self, dataset: Dataset) -> Encoding:
        labels = dataset.train[0].labels
        if isinstance(dataset.train[0], Tagged):
            return self._as(Tagging).fit(dataset)
        if dataset.vocabulary and labels is None:
            return self._as(NextToken).fit(dataset)
        if labels is None or dataset.forecast:
            return self._as(NextStep).fit(dataset)
        are_numbers = labels.dtype.kind == "f" and not _are_answers(dataset)
        return self._as(Regression if are_numbers else Classification).fit(dataset)

    def with_encoding(self, encoding: Encoding) -> Task:
        if encoding.task == Tagging.name:
            return self._as(Tagging).with_encoding(encoding)
        kinds: dict[str, type[Task]] = {"tokens": NextToken, "classes": Classification, "labels": MultiLabel}
        of_numbers: type[Task] = Regression
        if encoding.horizon:
            of_numbers = Forecast if encoding.task == Forecast.name else NextStep
        return self._as(kinds.get(encoding.predicts, of_numbers)).with_encoding(encoding)

    def for_head(self, predicts: TargetKind) -> TaskOption:
        if predicts in ("classes", "labels"):
            return self._as(Classification).for_head(predicts)
        return self

    def _as(self, kind: type[Task]) -> Task:
        """A task of that `kind`, with those of these keys that are set."""
        keys = {key.name: getattr(self, key.name) for key in fields(Auto) if getattr(self, key.name) != key.default}
        if foreign := keys.keys() - {key.name for key in fields(kind)}:
            raise UserError(
                f"task.{min(foreign)} is no key of task={kind.name}, which this data and head imply. "
                "Leave it out, or name the task that you mean with task=."
            )
        return kind(**keys)


def _are_answers(dataset: Dataset) -> bool:
    """Whether the labels are several columns of 0 and 1, as one-hot classes are. A generator's may yet be others."""
    if len(dataset.label_names) == 1 or dataset.stream:
        return False
    answers = all_answers(sequence.labels for sequence in dataset.train if sequence.labels is not None)
    return answers is not None and bool((answers == 1).any())


def asks_for_forecast(task: Mapping[str, Any], data: Mapping[str, Any]) -> bool:
    """Whether these keys of `task=auto` and of the source name a target, a horizon or a part of the forecaster."""
    if task.get("scored", "auto") != "auto":  # only labels have that key
        return False
    named = [task.get(key) for key in _FORECAST_KEYS] + [data.get(key) for key in _FORECAST_DATA_KEYS]
    return any(value is not None and value is not False and value != [] for value in named)
