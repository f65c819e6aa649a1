"""A forecast's errors over every origin, by series and by lead."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from seqexp.base.plain_text import metric_names
from seqexp.data.dataset import Sequence
from seqexp.data.window import Window
from seqexp.nn.head import Head, Metrics
from seqexp.tasks.forecast.naive import naive_forecasts
from seqexp.tasks.forecast.scores import SUMS, scores, terms
from seqexp.tasks.numbers import NumberTask
from seqexp.tasks.task import Columns, Evaluator

_ROUNDING = 1e-5
"""A change over a season that is below this fraction of the change over a step is only rounding."""


class Backtest(Evaluator):
    """Adds up the errors of forecasts for `sequences`. Those of a model come from its `head`.

    Seasonal naive repeats a `season`. The changes over a `mase_season` scale the errors.
    """

    names = ("mase", "smape", "scaled_pinball", "wape")

    def __init__(
        self, task: NumberTask, sequences: list[Sequence], season: int, mase_season: int, head: Head | None = None
    ) -> None:
        self.task, self.sequences, self.head = task, sequences, head
        self.season, self.mase_season = season, mase_season
        self.scales_NK = error_scales(task, sequences, mase_season, in_sample=True)
        self.series = np.zeros((len(SUMS), *self.scales_NK.shape))
        self.leads = np.zeros((len(SUMS), task.encoding.horizon))

    def add(self, window: Window, outputs_NK: np.ndarray) -> None:
        lane, numbers = self.task.lane_encoding, window.sequence[window.scored]
        quantiles = self.head.quantiles_of(outputs_NK) if self.head else {0.5: outputs_NK}

        def in_units(values_NK: np.ndarray) -> np.ndarray:
            return lane.target_scale.undo(values_NK.reshape(len(numbers), lane.horizon, -1))

        forecasts = {level: in_units(values_NK) for level, values_NK in quantiles.items()}
        found = terms(in_units(window.scored_targets), forecasts, self.scales_NK[numbers, None])
        for at, term_NLK in enumerate(found.values()):
            np.add.at(self.series[at], numbers, term_NLK.sum(axis=1))
            self.leads[at] += term_NLK.sum(axis=(0, 2))

    def naive(self) -> Backtest:
        """The backtest of seasonal naive, on the same sequences."""
        backtest = Backtest(self.task, self.sequences, self.season, self.mase_season)
        for window, forecasts_NK in naive_forecasts(self.task, self.sequences, self.season):
            backtest.add(window, forecasts_NK)
        return backtest

    def overall(self) -> Metrics:
        """Every score, over all targets. With no target, they are NaN."""
        return {name: float(score) for name, score in scores(self.leads.sum(axis=1)).items()}

    def metrics(self) -> Metrics:
        """Also the errors of each target that has a lane of its own: the head cannot tell those apart."""
        overall, targets = self.overall(), metric_names(self.task.encoding.targets)
        metrics = {name: overall[name] for name in (*self.names, "bias")}
        if self.task.lanes > 1:
            by_target = scores(self.series.reshape(len(SUMS), -1, len(targets)).sum(axis=1))
            for at in np.flatnonzero(~np.isnan(by_target["mae"])):
                metrics |= {f"{metric}/{targets[at]}": float(by_target[metric][at]) for metric in ("rmse", "mae")}
        return metrics

    def tables(self) -> dict[str, Columns]:
        """The errors by series and target, and by lead, beside seasonal naive's."""
        naive, encoding = self.naive(), self.task.encoding
        ids = np.array([sequence.id for sequence in self.sequences], object)
        targets = np.array(encoding.targets, object)
        own = [sequence.id_columns or {} for sequence in self.sequences]
        columns = {name: np.array([one.get(name) for one in own], object) for name in own[0] if name != "id"}
        series = {name: values.repeat(len(targets)) for name, values in ({"id": ids} | columns).items()}
        series["target"] = np.tile(targets, len(ids))
        leads = {"lead": np.arange(1, encoding.horizon + 1)}
        return {
            "backtest/series.csv": series | _table(self.series, naive.series) | {"scale": self.scales_NK.ravel()},
            "backtest/leads.csv": leads | _table(self.leads, naive.leads),
        }


def error_scales(task: NumberTask, sequences: list[Sequence], season: int, in_sample: bool = False) -> np.ndarray:
    """[N,K]: what the errors of each sequence of `per_lane` are divided by. It is always above 0.

    `in_sample`: measured on the steps before the scored ones, where there are any.
    """
    series = task.per_lane(sequences)
    deviations_K = task.lane_encoding.target_scale.deviation
    scales_NK = np.empty((len(series), len(deviations_K)))
    for sequence, scales_K in zip(series, scales_NK, strict=True):
        end = sequence.warmup if in_sample and sequence.warmup else None
        values_TK = task.target_values(sequence)[:end].astype(float)
        if sequence.earlier is not None and len(sequence.earlier):
            values_TK = np.concatenate([task.target_values(replace(sequence, values=sequence.earlier)), values_TK])
        for column, values_T in enumerate(values_TK.T):
            scales_K[column] = _scale(values_T, season) or deviations_K[column]
    return scales_NK


def _scale(values: np.ndarray, season: int) -> float:
    """The first that is not 0 of: the mean change over a season, the mean change over a step, and the level."""
    seasonal = _mean_size(values[season:] - values[:-season])
    present = values[~np.isnan(values)]
    step, level = _mean_size(np.diff(present)), _mean_size(present)
    if step <= 1e-13 * level:
        return level
    return seasonal if seasonal > _ROUNDING * step else step


def _mean_size(values: np.ndarray) -> float:
    sizes = np.abs(values[~np.isnan(values)])
    return float(sizes.sum()) / max(len(sizes), 1)


def _table(sums: np.ndarray, naive_sums: np.ndarray) -> Columns:
    sums, naive = sums.reshape(len(SUMS), -1), scores(naive_sums.reshape(len(SUMS), -1))
    beside = {f"seasonal_naive_{metric}": naive[metric] for metric in ("rmse", "mae", "smape", "mase", "wape")}
    return {"forecasts": sums[0].astype(int)} | scores(sums) | beside
