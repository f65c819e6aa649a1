"""Run a model for its predictions: as arrays, and as the table that its task lays out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from seqexp.backend.runtime import Tensor
from seqexp.base.progress import tracked
from seqexp.data.dataset import Sequence
from seqexp.data.window import Batch, Window
from seqexp.inference.activations import collect
from seqexp.nn.head import Head
from seqexp.nn.readout import Unrolled
from seqexp.tasks.task import Columns
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

_ROWS = 100_000
"""About so many rows are in memory at once."""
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
        """The encoded windows of `sequences`, each with the head's [T,B,K] outputs."""
        for batch, unrolled in self.scorer.passes(self.scorer.batches(sequences)):
            yield batch.window, self.scorer.model.outputs(unrolled).numpy()

    def outputs(self, sequences: list[Sequence], spans: list[range]) -> list[np.ndarray]:
        """The head's [T,K] outputs at the steps of each sequence's span. Those of its lanes lie side by side."""
        return self._collect(sequences, spans, lambda outputs_TBK, _: outputs_TBK.numpy())

    def rows(
        self,
        sequences: list[Sequence],
        origins: list[int] | None,
        residual_scale: Callable[[], np.ndarray],
        cold_steps: int,
    ) -> Iterator[Columns]:
        """The task's table of predictions in pieces: for every scored step, or for each sequence's one of `origins`.

        The [leads, targets] `residual_scale` is asked for only if the table has anomaly scores. The predictions that
        are made at a sequence's first `cold_steps` have none.
        """
        task = self.scorer.task
        labelled = any(sequence.labels is not None for sequence in sequences)
        actual = labelled or task.encoding.target_features is not None
        scale_LK = residual_scale() if actual and "score" in task.column_types(self.head).actual else None
        if origins is None:
            lengths = map(task.length, sequences)
            spans = [range(length - 1 if task.encoding.last_only else 0, length) for length in lengths]
        else:
            spans = [range(origin, origin + 1) for origin in origins]
        found = zip(sequences, spans, self._collect(sequences, spans, task.table_outputs), strict=True)
        for sequence, span, outputs in tracked(found, "making the table", len(sequences)):
            steps = np.arange(span.start, span.stop)
            stride = max(_ROWS // max(outputs[:1].size, 1), 1)
            if scale_LK is not None:
                units_TK = np.hstack([task.error_units(lane) for lane in task.per_lane([sequence])])
                if not task.encoding.last_only:
                    units_TK[:cold_steps] = np.nan
            for at in range(0, len(steps), stride):
                rows = task.rows(self.head, sequence, steps[at : at + stride], outputs[at : at + stride], actual)
                if scale_LK is not None:
                    errors_SLK = np.abs(rows["prediction"] - rows["actual"]).reshape(-1, *scale_LK.shape)
                    rows["score"] = (errors_SLK / scale_LK / units_TK[steps[at : at + stride], None]).reshape(-1)
                yield _with_id_columns(rows, sequence)

    def _collect(
        self, sequences: list[Sequence], spans: list[range], keep: Callable[[Tensor, Window], np.ndarray]
    ) -> list[np.ndarray]:
        def read(batch: Batch, unrolled: Unrolled) -> Columns:
            return {"outputs": keep(self.scorer.model.outputs(unrolled), batch.window)}

        lanes = self.scorer.task.lanes
        no_steps = np.zeros((0, self.head.width), np.float32)
        found = collect(self.scorer, sequences, read, spans=[span for span in spans for _ in range(lanes)])
        of_lanes = (arrays.pop("outputs", no_steps) for arrays in found)
        return [np.hstack(list(islice(of_lanes, lanes))) for _ in sequences]


def _with_id_columns(rows: Columns, sequence: Sequence) -> Columns:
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
