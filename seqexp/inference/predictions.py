"""Predictions as a table, and the most surprising of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import singledispatch
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from seqexp.backend.runtime import tf
from seqexp.base.progress import tracked
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding, plain_label
from seqexp.data.encoding_kinds import ClassEncoding, LabelEncoding, TextEncoding
from seqexp.data.limits import check_fits
from seqexp.inference.activations import collect
from seqexp.inference.residuals import error_units
from seqexp.nn.head import Head
from seqexp.nn.model import Unrolled
from seqexp.training.feed import Batch
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = dict[str, np.ndarray]
_ROWS = 100_000
"""About so many rows are in memory at once."""


def outputs_of(scorer: Scorer, sequences: list[Sequence], spans: list[range] | None = None) -> list[np.ndarray]:
    """The head's [T,K] outputs for each sequence, or for the steps of its span, as `Model.predict` takes them."""
    model, lanes = scorer.model, scorer.model.encoding.lanes
    spans = spans or [range(model.encoding.length(one)) for one in sequences]
    cure = "Give less data at a time or, for a forecast, use origins=last."
    check_fits(8 * sum(map(len, spans)) * lanes * model.head.width, "The predictions", cure)
    each = [span for span in spans for _ in range(lanes)]
    found = collect(scorer, sequences, lambda _, unrolled: {"": model.outputs(unrolled).numpy()}, spans=each)
    rows = (one.pop("", np.zeros((0, model.head.width), np.float32)) for one in found)
    return [np.hstack(list(islice(rows, lanes))) for _ in sequences]


class PredictionTable(ABC):
    """Lays a model's predictions out as rows."""

    truth_type: ClassVar[str] = "string"
    """MLflow's type for a target in a request."""

    def __init__(self, encoding: Any, head: Head) -> None:
        self.encoding, self.head = encoding, head
        self.origins: list[int] | None = None
        """If set, only this step of each sequence gets rows."""

    @abstractmethod
    def columns(self) -> tuple[dict[str, str], dict[str, str]]:
        """MLflow's type of each column after the id, position and time: always there, and where the truth is known."""

    @abstractmethod
    def pieces(self, scorer: Scorer, sequences: list[Sequence], usual: Callable[[], np.ndarray]) -> Iterator[Columns]:
        """The rows, in the order of the sequences. The `usual` errors are asked for only if they are needed."""

    def _stretches(
        self, scorer: Scorer, sequences: list[Sequence]
    ) -> Iterator[tuple[Sequence, np.ndarray, np.ndarray]]:
        """Some steps of a sequence at a time, with their outputs."""
        stride = max(_ROWS // (scorer.model.head.width * self.encoding.lanes), 1)
        spans = [range(len(one) - 1 if self.encoding.last_only else 0, len(one)) for one in sequences]
        spans = spans if self.origins is None else [range(origin, origin + 1) for origin in self.origins]
        found = zip(sequences, spans, outputs_of(scorer, sequences, spans), strict=True)
        for one, span, outputs in tracked(found, "making the table", len(sequences)):
            steps = np.arange(span.start, span.stop)
            for at in range(0, len(steps), stride):
                yield one, steps[at : at + stride], outputs[at : at + stride]


class NumberTable(PredictionTable):
    """A row for each step, lead and column."""

    truth_type = "double"

    def columns(self) -> tuple[dict[str, str], dict[str, str]]:
        lead = {"lead": "long"} if self.encoding.horizon else {}
        others = dict.fromkeys(self.head.columns(np.zeros((0, self.head.width), np.float32)), "double")
        return {"target": "string", **lead, "prediction": "double", **others}, {"actual": "double", "score": "double"}

    def pieces(self, scorer: Scorer, sequences: list[Sequence], usual: Callable[[], np.ndarray]) -> Iterator[Columns]:
        known = self.encoding.target_features is not None or any(one.labels is not None for one in sequences)
        usual_LK, model = usual() if known else None, scorer.model
        for sequence, steps, outputs in self._stretches(scorer, sequences):
            units = None if usual_LK is None else usual_LK * error_units(self.encoding, [sequence]).reshape(-1)
            yield number_rows(sequence, steps, model.predict(outputs), self.encoding, units, model.columns(outputs))


class ClassTable(PredictionTable):
    """A row for each step, with a column for each class."""

    def columns(self) -> tuple[dict[str, str], dict[str, str]]:
        chances = {f"probability_{name}": "float" for name in self.encoding.classes}
        return {"label": "string"} | chances, {"actual": "string"}

    def pieces(self, scorer: Scorer, sequences: list[Sequence], usual: Callable[[], np.ndarray]) -> Iterator[Columns]:
        classes, known = self.encoding.classes, any(one.labels is not None for one in sequences)
        for sequence, steps, outputs in self._stretches(scorer, sequences):
            chances_TK = self.head.predict(outputs)
            rows = _places(sequence, steps) | {"label": np.array(classes, object)[chances_TK.argmax(axis=1)]}
            rows |= {f"probability_{name}": column for name, column in zip(classes, chances_TK.T, strict=True)}
            if known:
                labels = np.full((1, 1), None) if sequence.labels is None else sequence.labels
                rows["actual"] = np.array(
                    list(map(plain_label, self.encoding.named(labels[np.minimum(steps, len(labels) - 1)]))), object
                )
            yield rows


class LabelTable(PredictionTable):
    """A row for each step, with columns for each target: 1 or 0, and the probability of 1."""

    def columns(self) -> tuple[dict[str, str], dict[str, str]]:
        kinds, names = {"label": "long", "probability": "float"}.items(), self.encoding.targets
        always = {f"{column}_{name}": kind for column, kind in kinds for name in names}
        return always, {f"actual_{name}": "float" for name in names}

    def pieces(self, scorer: Scorer, sequences: list[Sequence], usual: Callable[[], np.ndarray]) -> Iterator[Columns]:
        known, names = any(one.labels is not None for one in sequences), self.encoding.targets
        for sequence, steps, outputs in self._stretches(scorer, sequences):
            parts = {"label": (outputs > 0).astype(np.int64), "probability": self.head.predict(outputs)}
            if known:
                labels = sequence.labels
                at_steps = None if labels is None else labels[np.minimum(steps, len(labels) - 1)]
                parts["actual"] = np.broadcast_to(
                    self.encoding.truth(at_steps, f"Sequence {sequence.id}"), outputs.shape
                )
            found = {f"{part}_{name}": rows[:, at] for part, rows in parts.items() for at, name in enumerate(names)}
            yield _places(sequence, steps) | found


class TokenTable(PredictionTable):
    """A row for each token, with the logarithm of the chance that the model gave it."""

    def columns(self) -> tuple[dict[str, str], dict[str, str]]:
        return {"token": "string", "log_probability": "float"}, {}

    def pieces(self, scorer: Scorer, sequences: list[Sequence], usual: Callable[[], np.ndarray]) -> Iterator[Columns]:
        def read(batch: Batch, unrolled: Unrolled) -> Columns:
            logs_TBK = tf.nn.log_softmax(scorer.model.outputs(unrolled))
            return {"log_probability": tf.gather(logs_TBK, batch.window.targets, batch_dims=2).numpy()}

        tokens = np.array(self.encoding.vocabulary.tokens, object)
        for sequence, found in zip(sequences, collect(scorer, sequences, read), strict=True):
            yield _places(sequence, np.arange(len(sequence) - 1)) | {"token": tokens[sequence.values[1:]]} | found


@singledispatch
def prediction_table(encoding: Encoding, head: Head) -> PredictionTable:
    """The layout for a run with this encoding."""
    return NumberTable(encoding, head)


prediction_table.register(ClassEncoding, ClassTable)
prediction_table.register(LabelEncoding, LabelTable)
prediction_table.register(TextEncoding, TokenTable)


def tables(pieces: Iterable[Columns]) -> Iterator[DataFrame]:
    """Join pieces into DataFrames of a bounded size."""
    import pandas as pd

    def joined(parts: list[Columns]) -> DataFrame:
        return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    waiting, rows = [], 0
    for piece in pieces:
        waiting.append(piece)
        if (rows := rows + len(piece["id"])) >= _ROWS:
            yield joined(waiting)
            waiting, rows = [], 0
    if waiting:
        yield joined(waiting)


def number_rows(
    sequence: Sequence,
    steps: np.ndarray,
    predicted: np.ndarray,
    encoding: Encoding,
    usual_LK: np.ndarray | None,
    others: Columns | None = None,
) -> Columns:
    """A row for each step, lead and column. With `usual_LK`, also the truth and the score."""
    predicted_TLK = predicted.reshape(len(steps), -1, len(encoding.targets))
    step, lead, column = np.indices(predicted_TLK.shape).reshape(3, -1)
    rows = _places(sequence, steps[step]) | {"target": np.array(encoding.targets, object)[column]}
    if encoding.horizon:
        rows["lead"] = lead + 1
        if sequence.times is not None:
            rows["target_time"] = sequence.shown_times(steps[step] + lead + 1)
    rows |= {name: values.reshape(-1) for name, values in {"prediction": predicted, **(others or {})}.items()}
    if usual_LK is not None:
        rows["actual"] = _actual(sequence, steps[step] + rows.get("lead", 0), column, encoding)
        rows["score"] = np.abs(rows["prediction"] - rows["actual"]) / usual_LK[lead, column]
    return rows


def _actual(sequence: Sequence, steps: np.ndarray, columns: np.ndarray, encoding: Encoding) -> np.ndarray:
    """NaN where the truth is missing, or lies past the end."""
    if encoding.target_features is not None:
        truth, columns = sequence.values, np.array(encoding.target_features)[columns]
    elif sequence.labels is None or (encoding.last_only and sequence.unfinished):
        return np.full(len(steps), np.nan)
    else:
        truth = sequence.labels
    return np.where(steps < len(sequence), truth[np.minimum(steps, len(truth) - 1), columns].astype(float), np.nan)


def _places(sequence: Sequence, steps: np.ndarray) -> Columns:
    places = {"id": np.full(len(steps), sequence.id, object), "position": steps + sequence.first}
    return places if sequence.times is None else places | {"time": sequence.shown_times(steps)}


class Surprises:
    """The values with the highest scores, each at its own position and time: not those of the input before it."""

    def __init__(self, sequences: list[Sequence], count: int, cold_steps: dict[str, int]) -> None:
        self.sequences, self.count = {sequence.id: sequence for sequence in sequences}, count
        self.forecasts, self.cold_steps = False, cold_steps
        """Forecasts that are made at a sequence's first steps would fill the list, for the state knows nothing yet."""
        self.found: list[dict[str, Any]] = []

    def note(self, table: DataFrame) -> DataFrame:
        """Look through a part of the table, and hand it on."""
        if "score" in table:
            self.forecasts = "lead" in table
            leads = int(table["lead"].max()) if self.forecasts else 1
            warm = table[table["position"] >= table["id"].map(self.cold_steps)] if self.forecasts else table
            rows = warm.dropna(subset="score").nlargest(self.count * leads, "score").to_dict("records")
            distinct: dict[tuple[Any, ...], dict[str, Any]] = {}
            for one in sorted([*self.found, *map(self._at_its_step, rows)], key=lambda one: -one["score"]):
                distinct.setdefault((one["id"], one["position"], one["target"]), one)
            self.found = list(distinct.values())[: self.count]
        return table

    def _at_its_step(self, row: dict[Any, Any]) -> dict[str, Any]:
        sequence = self.sequences[row["id"]]
        row["position"] += row.pop("lead", 0)
        row.pop("target_time", None)
        if sequence.times is not None:
            (row["time"],) = sequence.shown_times(np.array([row["position"] - sequence.first])).tolist()
        return row
