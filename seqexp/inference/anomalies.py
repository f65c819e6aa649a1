"""Find the highest anomaly scores in a table of predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.data.dataset import Sequence

if TYPE_CHECKING:
    from pandas import DataFrame


class TopAnomalies:
    """The values with the highest scores, each at its own position and time: not those of the input before it."""

    def __init__(self, sequences: list[Sequence], count: int) -> None:
        self.sequences = {sequence.id: sequence for sequence in sequences}
        self.count = count
        self.found: list[dict[str, Any]] = []

    def add(self, table: DataFrame) -> DataFrame:
        """Look through a part of the table, and hand it on."""
        if "score" not in table:
            return table
        leads = int(table["lead"].max()) if "lead" in table else 1  # so often a value may be among the highest
        highest = table.dropna(subset="score").nlargest(self.count * leads, "score")
        rows = [self._at_its_step(row) for row in highest.to_dict("records")]
        distinct: dict[tuple[Any, ...], dict[str, Any]] = {}
        for row in sorted(self.found + rows, key=lambda row: -row["score"]):
            distinct.setdefault((row["id"], row["position"], row.get("target")), row)
        self.found = list(distinct.values())[: self.count]
        return table

    def _at_its_step(self, row: dict[Any, Any]) -> dict[str, Any]:
        sequence = self.sequences[row["id"]]
        row["position"] += row.pop("lead", 0)
        row.pop("target_time", None)
        if sequence.times is not None:
            (row["time"],) = sequence.shown_times(np.array([row["position"] - sequence.first])).tolist()
        return row
