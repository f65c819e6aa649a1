"""Predictions as a table, and the most surprising of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding, plain_label
from seqexp.inference.activations import collect
from seqexp.inference.stream import predictions_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from seqexp.training.scoring import Passed, Scorer

Columns = dict[str, np.ndarray]
_ROWS = 100_000
"""About so many rows are in memory at once."""


def outputs_of(scorer: Scorer, sequences: list[Sequence], tail: int | None = None) -> list[np.ndarray]:
    """Each sequence's predictions: numbers in the data's units, or probabilities."""
    model = scorer.model
    found = collect(scorer, sequences, lambda passed: {"": model.head.outputs(passed.unrolled.hidden).numpy()}, tail)
    nothing = np.zeros((0, model.encoding.outputs), np.float32)
    return [predictions_of(one.pop("", nothing), model.encoding) for one in found]


def prediction_tables(
    scorer: Scorer, sequences: list[Sequence], spread: Callable[[], np.ndarray]
) -> Iterator[DataFrame]:
    """The table in parts, in the order of the sequences. `spread` is asked for only if some truth is known."""
    encoding = scorer.model.encoding
    sequences = [sequence for sequence in sequences if len(sequence)]
    if encoding.vocabulary:
        return tables(_token_rows(scorer, sequences))
    known = encoding.target_features is not None or any(sequence.labels is not None for sequence in sequences)
    spread_LK = spread() if known and not encoding.classes else None

    def pieces() -> Iterator[Columns]:
        predictions = outputs_of(scorer, sequences, tail=1 if encoding.last_only else None)
        for sequence, predicted in zip(sequences, predictions, strict=True):
            steps, stride = np.arange(len(sequence))[-len(predicted) :], max(_ROWS // encoding.outputs, 1)
            for at in range(0, len(steps), stride):
                part = (sequence, steps[at : at + stride], predicted[at : at + stride], encoding)
                yield _class_rows(*part, known) if encoding.classes else number_rows(*part, spread_LK)

    return tables(pieces())


def tables(pieces: Iterable[Columns]) -> Iterator[DataFrame]:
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
    sequence: Sequence, steps: np.ndarray, predicted: np.ndarray, encoding: Encoding, spread_LK: np.ndarray | None
) -> Columns:
    """A row for each step, lead and column. With `spread_LK`, also the truth and the score."""
    predicted_TLK = predicted.reshape(len(steps), -1, len(encoding.targets))
    step, lead, column = np.indices(predicted_TLK.shape).reshape(3, -1)
    rows = _places(sequence, steps[step]) | {"target": np.array(encoding.targets, object)[column]}
    if encoding.horizon:
        rows["lead"] = lead + 1
    rows["prediction"] = predicted_TLK.reshape(-1)
    if spread_LK is not None:
        rows["actual"] = _actual(sequence, steps[step] + rows.get("lead", 0), column, encoding)
        rows["score"] = np.abs(rows["prediction"] - rows["actual"]) / spread_LK[lead, column]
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


def _class_rows(
    sequence: Sequence, steps: np.ndarray, chances_TK: np.ndarray, encoding: Encoding, known: bool
) -> Columns:
    rows = _places(sequence, steps) | {"label": np.array(encoding.classes, object)[chances_TK.argmax(axis=1)]}
    rows |= {f"probability_{name}": column for name, column in zip(encoding.classes, chances_TK.T, strict=True)}
    if known:
        labels = np.full((1, 1), None) if sequence.labels is None else sequence.labels
        rows["actual"] = np.array(list(map(plain_label, labels[np.minimum(steps, len(labels) - 1), 0])), object)
    return rows


def _token_rows(scorer: Scorer, sequences: list[Sequence]) -> Iterator[Columns]:
    from seqexp.nn.runtime import tf

    def read(passed: Passed) -> Columns:
        logs_TBK = tf.nn.log_softmax(scorer.model.head.outputs(passed.unrolled.hidden))
        return {"log_probability": tf.gather(logs_TBK, passed.batch.window.targets, batch_dims=2).numpy()}

    assert scorer.model.encoding.vocabulary
    tokens = np.array(scorer.model.encoding.vocabulary.tokens, object)
    for sequence, found in zip(sequences, collect(scorer, sequences, read), strict=True):
        yield _places(sequence, np.arange(len(sequence) - 1)) | {"token": tokens[sequence.values[1:]]} | found


def _places(sequence: Sequence, steps: np.ndarray) -> Columns:
    places = {"id": np.full(len(steps), sequence.id, object), "position": steps + sequence.first}
    return places if sequence.times is None else places | {"time": shown_times(sequence.times[steps])}


def shown_times(times: np.ndarray) -> np.ndarray:
    """As a person would write them. Plain numbers stay numbers."""
    if times.dtype.kind == "m":
        return times.astype("m8[us]").astype(object).astype(str).astype(object)
    if times.dtype.kind != "M":
        return times
    whole = (times == times.astype("M8[s]")).all()
    return np.char.replace(np.datetime_as_string(times, "s" if whole else "us"), "T", " ").astype(object)


class Surprises:
    """The values with the highest scores, each at its own position and time: not those of the input before it."""

    def __init__(self, sequences: list[Sequence], count: int, cold_steps: int) -> None:
        self.sequences, self.count = {sequence.id: sequence for sequence in sequences}, count
        self.cold_steps = cold_steps
        """Forecasts that are made at a sequence's first steps would fill the list, for the state knows nothing yet."""
        self.found: list[dict[str, Any]] = []

    def note(self, table: DataFrame) -> DataFrame:
        """Look through a part of the table, and hand it on."""
        if "score" in table:
            leads = int(table["lead"].max()) if "lead" in table else 1
            warm = table[table["position"] >= self.cold_steps] if "lead" in table else table
            rows = warm.dropna(subset="score").nlargest(self.count * leads, "score").to_dict("records")
            distinct: dict[tuple[Any, ...], dict[str, Any]] = {}
            for one in sorted([*self.found, *map(self._at_its_step, rows)], key=lambda one: -one["score"]):
                distinct.setdefault((one["id"], one["position"], one["target"]), one)
            self.found = list(distinct.values())[: self.count]
        return table

    def _at_its_step(self, row: dict[Any, Any]) -> dict[str, Any]:
        sequence = self.sequences[row["id"]]
        row["position"] += row.pop("lead", 0)
        if sequence.times is not None:
            (row["time"],) = shown_times(sequence.times[[row["position"] - sequence.first]]).tolist()
        return row
