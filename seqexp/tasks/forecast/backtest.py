"""A forecast's errors over every origin, by series and by lead. MASE and sMAPE are those of the M4 competition."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from seqexp.base.plain_text import metric_names
from seqexp.data.dataset import Sequence
from seqexp.data.window import Window
from seqexp.nn.head import Head, Metrics
from seqexp.tasks.forecast.naive import naive_forecasts
from seqexp.tasks.numbers import NumberTask
from seqexp.tasks.task import Columns, Evaluator

SCALED = ("mase", "scaled_pinball")
"""The metrics that are divided by the change over a season."""
_SUMS = ("count", "absolute", "squared", "relative", "scaled", "scaled_count", "pinball")


class Backtest(Evaluator):
    """Adds up the errors of forecasts for `sequences`. Those of a model come from its `head`."""

    names = ("mase", "smape", "scaled_pinball")

    def __init__(self, task: NumberTask, sequences: list[Sequence], season: int, head: Head | None = None) -> None:
        self.task, self.sequences, self.season, self.head = task, sequences, season, head
        self.changes_NK = seasonal_changes(task, sequences, season, in_sample=True)
        if np.isnan(self.changes_NK).all():  # with no scale at all, any error would score 0
            self.changes_NK = seasonal_changes(task, sequences, season)
        self.series = np.zeros((len(_SUMS), *self.changes_NK.shape))
        self.leads = np.zeros((len(_SUMS), task.encoding.horizon))

    def add(self, window: Window, outputs_NK: np.ndarray) -> None:
        lane, numbers = self.task.lane_encoding, window.sequence[window.scored]
        quantiles = self.head.quantiles_of(outputs_NK) if self.head else {0.5: outputs_NK}

        def in_units(values_NK: np.ndarray) -> np.ndarray:
            return lane.target_scale.undo(values_NK.reshape(len(numbers), lane.horizon, -1))

        truth_NLK, predicted_NLK = in_units(window.scored_targets), in_units(quantiles[0.5])
        misses = ((level, truth_NLK - in_units(values_NK)) for level, values_NK in quantiles.items())
        pinball_NLK = sum(miss_NLK * (level - (miss_NLK < 0)) for level, miss_NLK in misses) / len(quantiles)
        errors_NLK, sizes_NLK = np.abs(predicted_NLK - truth_NLK), np.abs(predicted_NLK) + np.abs(truth_NLK)
        scaled_NLK = errors_NLK / self.changes_NK[numbers, None]
        terms = {
            "count": ~np.isnan(errors_NLK),
            "absolute": errors_NLK,
            "squared": errors_NLK**2,
            "relative": 200 * errors_NLK / np.where(sizes_NLK > 0, sizes_NLK, 1),
            "scaled": scaled_NLK,
            "scaled_count": ~np.isnan(scaled_NLK),
            "pinball": pinball_NLK / self.changes_NK[numbers, None],
        }
        for at, name in enumerate(_SUMS):
            term_NLK = np.where(np.isnan(terms[name]), 0, terms[name])
            np.add.at(self.series[at], numbers, term_NLK.sum(axis=1))
            self.leads[at] += term_NLK.sum(axis=(0, 2))

    def naive(self) -> Backtest:
        """The backtest of seasonal naive, on the same sequences."""
        backtest = Backtest(self.task, self.sequences, self.season)
        for window, forecasts_NK in naive_forecasts(self.task, self.sequences, self.season):
            backtest.add(window, forecasts_NK)
        return backtest

    def overall(self) -> Metrics:
        """The `rmse`, the `mae` and the metrics of `names`, over all targets."""
        return {name: float(np.nan_to_num(score)) for name, score in _scores(self.leads.sum(axis=1)).items()}

    def metrics(self) -> Metrics:
        """Also the errors of each target that has a lane of its own: the head cannot tell those apart."""
        overall, targets = self.overall(), metric_names(self.task.encoding.targets)
        metrics = {name: overall[name] for name in self.names}
        if self.task.lanes > 1:
            scores = _scores(self.series.reshape(len(_SUMS), -1, len(targets)).sum(axis=1))
            for at in np.flatnonzero(~np.isnan(scores["mae"])):
                metrics |= {f"{metric}/{targets[at]}": float(scores[metric][at]) for metric in ("rmse", "mae")}
        return metrics

    def tables(self) -> dict[str, Columns]:
        """The errors by series and target, and by lead, beside seasonal naive's."""
        naive, encoding = self.naive(), self.task.encoding
        ids = np.array([sequence.id for sequence in self.sequences], object)
        targets = np.array(encoding.targets, object)
        series = {"id": ids.repeat(len(targets)), "target": np.tile(targets, len(ids))}
        leads = {"lead": np.arange(1, encoding.horizon + 1)}
        return {
            "backtest/series.csv": series | _table(self.series, naive.series),
            "backtest/leads.csv": leads | _table(self.leads, naive.leads),
        }


def seasonal_changes(task: NumberTask, sequences: list[Sequence], season: int, in_sample: bool = False) -> np.ndarray:
    """[N,K]: the mean absolute change over a season in each sequence of `per_lane`, or NaN if it never changes.

    `in_sample`: in the steps before the scored ones, where there are any. Too short a series is measured step by step.
    """
    series = task.per_lane(sequences)
    means_NK = np.full((len(series), len(task.lane_encoding.targets)), np.nan)
    for sequence, means_K in zip(series, means_NK, strict=True):
        end = sequence.warmup if in_sample and sequence.warmup else None
        values_TK = task.target_values(sequence)[:end].astype(float)
        if sequence.earlier is not None and len(sequence.earlier):
            values_TK = np.concatenate([task.target_values(replace(sequence, values=sequence.earlier)), values_TK])
        lag = season if len(values_TK) > season else 1
        changes_TK = np.abs(values_TK[lag:] - values_TK[:-lag])
        present_TK = changes_TK >= 0
        total_K = changes_TK.sum(axis=0, where=present_TK)
        np.divide(total_K, present_TK.sum(axis=0), out=means_K, where=total_K > 0)
    return means_NK


@np.errstate(invalid="ignore")
def _scores(sums: np.ndarray) -> dict[str, np.ndarray]:
    count, absolute, squared, relative, scaled, scaled_count, pinball = sums
    return {
        "rmse": np.sqrt(squared / count),
        "mae": absolute / count,
        "smape": relative / count,
        "mase": scaled / scaled_count,
        "scaled_pinball": pinball / scaled_count,
    }


def _table(sums: np.ndarray, naive_sums: np.ndarray) -> Columns:
    sums, naive = sums.reshape(len(_SUMS), -1), _scores(naive_sums.reshape(len(_SUMS), -1))
    beside = {f"seasonal_naive_{metric}": naive[metric] for metric in ("rmse", "mae", "smape", "mase")}
    return {"forecasts": sums[0].astype(int)} | _scores(sums) | beside
