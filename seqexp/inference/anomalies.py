"""Find the highest anomaly scores in a table of predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.data.dataset import Sequence

if TYPE_CHECKING:
    from pandas import DataFrame


class TopAnomalies:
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
