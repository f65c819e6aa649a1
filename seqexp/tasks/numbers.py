"""What the tasks whose targets are numbers share: standardised targets, the table of predictions and the figure."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from seqexp.base.plain_text import listing
from seqexp.data.batching.lanes import any_present
from seqexp.data.dataset import Dataset, Sequence, blocks
from seqexp.data.encoding import Encoding
from seqexp.data.scaling import FARTHEST_TARGET
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.head import Head
from seqexp.nn.heads import Point, Quantiles
from seqexp.tasks.columns import ColumnTask, standardised
from seqexp.tasks.figures import prediction_figure
from seqexp.tasks.task import Columns, ColumnTypes, Predictor, places

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class NumberTask(ColumnTask):
    """A task whose targets are numbers. Its table has a row for each step, lead and target."""

    truth_type = "double"

    def truth(self, labels: np.ndarray | None, owner: str) -> np.ndarray:
        if labels is None:
            return np.full((1, len(self.encoding.targets)), np.nan)
        return labels if labels.dtype.kind == "f" else labels.astype(np.float64)

    def target_values(self, sequence: Sequence) -> np.ndarray:
        """[T,K]: a sequence's targets in the data's units, NaN where missing. One of `per_lane` has its own alone."""
        columns = self.encoding.target_features
        if columns is None:
            truth = self.truth(self.labels_of(sequence), "")
            return np.broadcast_to(truth, (len(sequence), truth.shape[1]))
        return sequence.values[:, columns if sequence.column is None else [columns[sequence.column]]]

    def last_known_step(self, sequence: Sequence) -> int:
        """The last step at which any target has a value, or else 0."""
        known_T = ~np.isnan(self.target_values(sequence)).all(axis=1)
        return int(np.flatnonzero(known_T).max(initial=0))

    def encode_targets(self, window: Window) -> Window:
        encoding, targets, scored = self.encoding, window.targets, window.scored
        if targets is None:
            return window
        if encoding.target_features is not None and encoding.targets != encoding.features:
            targets = targets[..., encoding.target_features]
            scored = scored & any_present(targets)
        targets = standardised(targets, window, encoding.target_scale, encoding.targets)
        return replace(window, targets=targets.reshape(*scored.shape, -1), scored=scored)

    def check(self, dataset: Dataset) -> None:
        encoding = self.encoding
        if not dataset.stream:
            self._check_for_empty_targets(dataset)
        super().check(dataset)
        if encoding.target_features is None:
            for name, split in dataset.splits.items():
                for block in blocks(map(self.target_values, split)):
                    encoding.target_scale.check(block, encoding.targets, f"The {name} split", FARTHEST_TARGET)

    def _check_for_empty_targets(self, dataset: Dataset) -> None:
        """Refuse the targets that have no value in training: their predictions would be those of random weights."""
        names = self._empty_targets(dataset.train)
        if not names:
            return
        if set(names) - set(self._empty_targets(dataset.valid + dataset.test)):
            problem = f"The target {listing(names)} begins after the training data, which has no value of it."
            problem += " Choose another data.target, or give data.train only the steps from its first value on."
        else:
            problem = f"The data has no target in {listing(names)}: every value is missing. Choose another data.target."
        if len(names) == len(self.encoding.targets):
            raise UserError(problem)
        dataset.doubts.append(problem)

    def _empty_targets(self, sequences: list[Sequence]) -> list[str]:
        empty_K = np.ones(len(self.encoding.targets), bool)
        for block in blocks(map(self.target_values, sequences)):
            empty_K &= np.isnan(block).all(axis=0)
            if not empty_K.any():
                break
        return [name for name, empty in zip(self.encoding.targets, empty_K, strict=True) if empty]

    def objective(self, head: Head) -> str:
        """Of several targets, each counts in its own scale. A user's head keeps its own `headline`."""
        if len(self.encoding.targets) == 1:
            return head.headline
        scaled: dict[type, str] = {Point: "scaled_rmse", Quantiles: "loss"}
        return scaled.get(type(head), head.headline)

    def further_columns(self, head: Head, outputs_NK: np.ndarray) -> Columns:
        """The head's `columns`, such as quantiles, each as `predict` gives the prediction."""
        columns = head.columns(outputs_NK.reshape(-1, head.width))
        return {name: self.join_lanes(head.decode(values)) for name, values in columns.items()}

    def column_types(self, head: Head) -> ColumnTypes:
        lead = {"lead": "long"} if self.encoding.horizon else {}
        further = dict.fromkeys(head.columns(np.zeros((0, head.width), np.float32)), "double")
        predicted = {"target": "string", **lead, "prediction": "double", **further}
        return ColumnTypes(predicted, {"actual": "double", "score": "double"})

    def rows(self, head: Head, sequence: Sequence, steps: np.ndarray, outputs: np.ndarray, actual: bool) -> Columns:
        rows = number_rows(self.encoding, sequence, steps, self.predict(head, outputs))
        rows |= {name: values.reshape(-1) for name, values in self.further_columns(head, outputs).items()}
        if actual:
            rows["actual"] = self._actual(sequence, steps).reshape(-1)
        return rows

    def _actual(self, sequence: Sequence, steps: np.ndarray) -> np.ndarray:
        """[steps, leads, K]: NaN where the truth is missing, or lies past the end."""
        encoding = self.encoding
        leads = np.arange(1, encoding.horizon + 1) if encoding.horizon else np.zeros(1, int)
        positions_SL = steps[:, None] + leads
        known_SL = (positions_SL < len(sequence)) & (not (encoding.last_only and sequence.unfinished))
        values_SLK = self.target_values(sequence).take(positions_SL, axis=0, mode="clip")
        return np.where(known_SL[..., None], values_SLK.astype(float), np.nan)

    def figure(self, predictor: Predictor, sequences: list[Sequence], split: str) -> Figure | None:
        points = ((window, predictor.head.point(outputs)) for window, outputs in predictor.windows(sequences))
        return prediction_figure(self.encoding, points, split, [sequence.id for sequence in sequences])


def number_rows(encoding: Encoding, sequence: Sequence, steps: np.ndarray, predicted: np.ndarray) -> Columns:
    """A row for each of the `steps`, each lead and each target, with its prediction in the data's units."""
    predicted_SLK = predicted.reshape(len(steps), -1, len(encoding.targets))
    step, lead, column = np.indices(predicted_SLK.shape).reshape(3, -1)
    rows = places(sequence, steps[step]) | {"target": np.array(encoding.targets, object)[column]}
    if encoding.horizon:
        rows["lead"] = lead + 1
        if sequence.times is not None:
            rows["target_time"] = sequence.shown_times(steps[step] + lead + 1)
    return rows | {"prediction": predicted.reshape(-1)}


def rmse(errors: Iterable[np.ndarray]) -> float | None:
    """The root mean square of all errors that are not NaN, or None if there is none."""
    squares, count = 0.0, 0
    for error in errors:
        squares += float(np.nansum(np.square(error, dtype=np.float64)))
        count += int(np.sum(~np.isnan(error)))
    return (squares / count) ** 0.5 if count else None
