"""What `forecast` and `next_step` share: their targets are the values of later steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from seqexp.base.bounds import Count
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError
from seqexp.nn.head import Head
from seqexp.tasks.columns import fit_scale
from seqexp.tasks.forecast.figure import draw_forecasts
from seqexp.tasks.forecast.origins import choose_origins
from seqexp.tasks.forecast.seasonality import calendar_seasons
from seqexp.tasks.numbers import NumberTask
from seqexp.tasks.task import Origins, Wanted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SERIES_DRAWN = 24


@dataclass(frozen=True, kw_only=True)
class HorizonTask(NumberTask):
    """Predicts the next `horizon` steps of some columns, from every step.

    Args:
        horizon: Number of steps to predict ahead.
        season: The seasonal period, in steps. `auto` takes the shortest calendar cycle. Without dates, `forecast` takes
            the first lag at which the series clearly repeat, or else 1. `next_step` uses it only for the
            `seasonal_naive` baseline.
    """

    horizon: Count = 1
    season: Count | Literal["auto"] = "auto"

    def fit(self, dataset: Dataset) -> Encoding:
        inputs = self.fit_inputs(dataset, "numbers")
        not_numbers = {*dataset.categories, *dataset.known}
        targets = dataset.forecast or tuple(name for name in dataset.features if name not in not_numbers)
        if not targets or set(targets) & dataset.categories.keys():
            raise UserError("A forecast is of numbers, and not of data.categories. Name a numeric data.target.")
        if set(targets) <= set(dataset.features):
            scale = inputs.input_scale.select([dataset.features.index(name) for name in targets])
        elif targets == dataset.label_names:
            scale = fit_scale(dataset, self.training_labels(dataset), len(targets))
        else:
            unknown = next(name for name in targets if name not in dataset.features)
            raise UserError(f'data.target: there is no feature "{unknown}". Choose from {", ".join(dataset.features)}.')
        return replace(inputs, targets=targets, target_scale=scale, horizon=self.horizon)

    def origins(self, sequences: list[Sequence], asked: Origins) -> list[Wanted]:
        return choose_origins(self, sequences, asked)

    def origins_figure(self, head: Head, wanted: list[Wanted], outputs: list[np.ndarray]) -> Figure | None:
        """Of several origins, the latest is drawn."""
        sequences, origins = [one.sequence for one in wanted], [one.steps[-1] for one in wanted]
        latest = {at: own[-1:] for at, own in enumerate(outputs)}
        return draw_forecasts(self, head, sequences, origins, latest, "Forecast", _SERIES_DRAWN)

    def naive_seasons(self, sequences: list[Sequence]) -> tuple[int, int]:
        """The season that seasonal naive repeats, and the one whose changes scale `mase`."""
        shown = [*calendar_seasons(sequences), 1][0]
        season = self.choices.get("task.season", shown if self.season == "auto" else self.season)
        return int(season), int(self.choices.get("task.mase_season", shown))

    def why_not_generate(self) -> str | None:
        lacking = [name for name in self.encoding.features if name not in self.encoding.targets]
        if not lacking:
            return None
        return (
            f"reads {', '.join(lacking[:10])} but does not forecast it, so it cannot feed on its own predictions. "
            "Use predict, or train a run that forecasts all of its inputs."
        )

    def next_inputs(self, head: Head, outputs_BK: np.ndarray, draw: Callable[[np.ndarray], int]) -> np.ndarray:
        """Of a longer horizon, the first lead is fed back."""
        predicted_BK = self.predict(head, outputs_BK).reshape(len(outputs_BK), -1)
        return predicted_BK[:, [self.encoding.targets.index(name) for name in self.encoding.features]]
