"""Run a model for its predictions: as arrays, and as the table that its task lays out."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.progress import tracked
from seqexp.data.dataset import Sequence
from seqexp.data.splits import part
from seqexp.data.window import Batch, Window
from seqexp.inference.activations import collect, unlabelled
from seqexp.nn.head import Head
from seqexp.nn.readout import Unrolled
from seqexp.tasks.task import Columns, Wanted
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

_ROWS = 100_000
"""About so many rows are in memory at once."""
_WINDOW_ROWS = 2048
"""The steps of a window that mostly only carries the state on. Shorter ones cost more in calls than in work."""
COLD_STEPS = 3
"""A sequence's first steps, whose errors are large because the state knows nothing yet, and so have no score."""


@dataclass(frozen=True)
class ModelPredictor:
    """The `Predictor` of the model that `scorer` holds."""

    scorer: Scorer

    @property
    def head(self) -> Head:
        """The model's head."""
        return self.scorer.model.head

    def windows(self, sequences: list[Sequence]) -> Iterator[tuple[Window, np.ndarray]]:
        """The encoded windows of `sequences` that have a scored step, each with the head's [T,B,K] outputs."""
        for batch, unrolled in self.scorer.passes(self.scorer.batches(sequences), gates=False):
            if batch.window.scored.any():
                yield batch.window, self.scorer.outputs(unrolled).numpy()

    def outputs(self, sequences: list[Sequence], spans: list[range]) -> list[np.ndarray]:
        """The head's [T,K] outputs at the steps of each sequence's span. Those of its lanes lie side by side."""
        return self._collect(sequences, spans, lambda outputs_TBK, _: outputs_TBK.numpy())

    def outputs_at(self, wanted: list[Wanted]) -> list[np.ndarray]:
        """As `outputs`, for a few steps of each sequence: the head reads no other, and later steps are not run."""
        scorer, task = replace(self.scorer, lanes=1), self.scorer.task
        needed = [part(one.sequence, 0, one.steps[-1] + 1 + task.encoding.horizon) for one in wanted]
        series = task.per_lane(unlabelled(needed))
        found = [np.empty((len(one.steps), task.lanes, self.head.width), np.float32) for one in wanted]
        for (window, _), unrolled in scorer.passes(scorer.batches(series, _WINDOW_ROWS), gates=False):
            cells, places = [], []
            for lane, count in enumerate(window.valid.sum(axis=0).tolist()):
                number = int(window.sequence[0, lane])
                begin = int(window.position[0, lane]) - series[number].first
                steps = wanted[number // task.lanes].steps
                for at in range(bisect_left(steps, begin), bisect_left(steps, begin + count)):
                    cells.append((steps[at] - begin, lane))
                    places.append((*divmod(number, task.lanes), at))
            if cells:
                outputs_NK = scorer.model.outputs(_at_cells(unrolled, cells)).numpy()[:, 0]
                for (number, column, at), outputs_K in zip(places, outputs_NK, strict=True):
                    found[number][at, column] = outputs_K
        return [outputs.reshape(len(outputs), -1) for outputs in found]

    def table_outputs(self, sequences: list[Sequence], spans: list[range]) -> list[np.ndarray]:
        """What the task's table needs of the outputs at the steps of each sequence's span."""
        return self._collect(sequences, spans, self.scorer.task.table_outputs)

    def rows(
        self,
        wanted: list[Wanted],
        outputs: list[np.ndarray],
        residual_scale: Callable[[], np.ndarray],
        cold_steps: int,
    ) -> Iterator[Columns]:
        """The task's table of predictions in pieces, from the `outputs` at the wanted steps.

        The [leads, targets] `residual_scale` is asked for only if the table has anomaly scores. The predictions that
        are made at a sequence's first `cold_steps` have none.
        """
        task = self.scorer.task
        labelled = any(one.sequence.labels is not None for one in wanted)
        actual = labelled or task.encoding.target_features is not None
        scale_LK = residual_scale() if actual and "score" in task.column_types(self.head).actual else None
        for one, own in tracked(zip(wanted, outputs, strict=True), "making the table", len(wanted)):
            sequence, steps = one.sequence, np.array(one.steps, int)
            stride = max(_ROWS // max(own[:1].size, 1), 1)
            units_TK = None
            for at in range(0, len(steps), stride):
                rows = task.rows(self.head, sequence, steps[at : at + stride], own[at : at + stride], actual)
                if scale_LK is not None:
                    scores_SLK = np.abs(rows["prediction"] - rows["actual"]).reshape(-1, *scale_LK.shape) / scale_LK
                    if not np.isnan(scores_SLK).all():
                        units_TK = self._error_units(sequence, cold_steps) if units_TK is None else units_TK
                        scores_SLK /= units_TK[steps[at : at + stride], None]
                    rows["score"] = scores_SLK.reshape(-1)
                yield with_id_columns(_within(rows, one), sequence)

    def _error_units(self, sequence: Sequence, cold_steps: int) -> np.ndarray:
        task = self.scorer.task
        units_TK = np.hstack([task.error_units(lane) for lane in task.per_lane([sequence])])
        if not task.encoding.last_only:
            units_TK[:cold_steps] = np.nan
        return units_TK

    def _collect(
        self, sequences: list[Sequence], spans: list[range], keep: Callable[[Tensor, Window], np.ndarray]
    ) -> list[np.ndarray]:
        def read(batch: Batch, unrolled: Unrolled) -> Columns:
            return {"outputs": keep(self.scorer.outputs(unrolled), batch.window)}

        lanes = self.scorer.task.lanes
        no_steps = np.zeros((0, self.head.width), np.float32)
        found = collect(self.scorer, sequences, read, spans=[span for span in spans for _ in range(lanes)], gates=False)
        of_lanes = (arrays.pop("outputs", no_steps) for arrays in found)
        return [np.hstack(list(islice(of_lanes, lanes))) for _ in sequences]


def _at_cells(unrolled: Unrolled, cells: list[tuple[int, int]]) -> Unrolled:
    """These N cells of a [T,B] window, as a window of [N,1]."""
    indices_N12 = np.array(cells, np.int32)[:, None]
    parts = (unrolled.hidden, unrolled.frame)
    hidden, frame = tf.nest.map_structure(lambda values: tf.gather_nd(values, indices_N12), parts)
    return Unrolled(hidden, {}, {}, frame)


def _within(rows: Columns, wanted: Wanted) -> Columns:
    """Without the forecasts of the steps before the `first` and after the `last`."""
    if "lead" not in rows:
        return rows
    steps = rows["position"] + rows["lead"] - wanted.sequence.first
    kept = (wanted.first <= steps) & (steps <= wanted.last)
    return rows if kept.all() else {name: column[kept] for name, column in rows.items()}


def with_id_columns(rows: Columns, sequence: Sequence) -> Columns:
    """With the user's own id columns after `id`, so that the table joins back to theirs."""
    own = {
        name: np.full(len(rows["id"]), value, object if isinstance(value, str) else None)
        for name, value in (sequence.id_columns or {}).items()
        if name not in rows
    }
    return {"id": rows["id"]} | own | rows if own else rows


def tables(pieces: Iterable[Columns]) -> Iterator[DataFrame]:
    """Join pieces into DataFrames of a bounded size."""
    import pandas as pd

    def joined(parts: list[Columns]) -> DataFrame:
        return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    waiting, rows = [], 0
    for piece in pieces:
        waiting.append(piece)
        rows += len(piece["id"])
        if rows >= _ROWS:
            yield joined(waiting)
            waiting, rows = [], 0
    if waiting:
        yield joined(waiting)
