"""A forecast's errors over every origin, by series and by lead. MASE and sMAPE are those of the M4 competition."""

from __future__ import annotations

from dataclasses import replace
from functools import singledispatch

import numpy as np

from seqexp.base.plain_text import metric_names
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.window import Window
from seqexp.tasks.forecast.task import SeriesEncoding

METRICS = ("mase", "smape", "scaled_pinball")
SCALED = ("mase", "scaled_pinball")
"""Those that are divided by the change over a season."""
_SUMS = ("count", "absolute", "squared", "relative", "scaled", "scaled_count", "pinball")


class Backtest:
    """Adds up the errors of forecasts for `sequences`."""

    def __init__(self, encoding: SeriesEncoding, sequences: list[Sequence]) -> None:
        self.encoding, self.sequences = encoding, sequences
        self.naive_NK = naive_errors(encoding, encoding.separated(sequences), in_sample=True)
        if np.isnan(self.naive_NK).all():  # with no scale at all, any error would score 0
            self.naive_NK = naive_errors(encoding, encoding.separated(sequences))
        self.series = np.zeros((len(_SUMS), *self.naive_NK.shape))
        self.leads = np.zeros((len(_SUMS), encoding.horizon))

    def add(self, window: Window, quantiles: dict[float, np.ndarray]) -> None:
        """Count in a window, with the standardised [N,K] `quantiles` of its scored steps, by level."""
        assert window.targets is not None
        lane, numbers = self.encoding.lane, window.sequence[window.scored]

        def in_units(values_NK: np.ndarray) -> np.ndarray:
            return lane.target_scale.undo(values_NK.reshape(len(numbers), lane.horizon, -1))

        truth_NLK, predicted_NLK = in_units(window.targets[window.scored]), in_units(quantiles[0.5])
        misses = ((level, truth_NLK - in_units(values_NK)) for level, values_NK in quantiles.items())
        pinball_NLK = sum(miss_NLK * (level - (miss_NLK < 0)) for level, miss_NLK in misses) / len(quantiles)
        errors_NLK, sizes_NLK = np.abs(predicted_NLK - truth_NLK), np.abs(predicted_NLK) + np.abs(truth_NLK)
        scaled_NLK = errors_NLK / self.naive_NK[numbers, None]
        relative_NLK = 200 * errors_NLK / np.where(sizes_NLK > 0, sizes_NLK, 1)
        terms = ~np.isnan(errors_NLK), errors_NLK, errors_NLK**2, relative_NLK, scaled_NLK, ~np.isnan(scaled_NLK)
        for at, term_NLK in enumerate((*terms, pinball_NLK / self.naive_NK[numbers, None])):
            term_NLK = np.where(np.isnan(term_NLK), 0, term_NLK)
            np.add.at(self.series[at], numbers, term_NLK.sum(axis=1))
            self.leads[at] += term_NLK.sum(axis=(0, 2))

    def overall(self) -> dict[str, float]:
        """The `rmse`, `mae` and `METRICS` of all targets."""
        return {name: float(np.nan_to_num(score)) for name, score in _scores(self.leads.sum(axis=1)).items()}

    def metrics(self) -> dict[str, float]:
        """What it adds to a head's metrics. A head that sees one column at a time cannot tell them apart."""
        found, names = {name: self.overall()[name] for name in METRICS}, metric_names(self.encoding.targets)
        if self.encoding.lanes > 1:
            scores = _scores(self.series.reshape(len(_SUMS), -1, len(names)).sum(axis=1))
            for at in np.flatnonzero(~np.isnan(scores["mae"])):
                found |= {f"{metric}/{names[at]}": float(scores[metric][at]) for metric in ("rmse", "mae")}
        return found

    def by_series(self) -> dict[str, np.ndarray]:
        """The columns of a table with a row for each sequence and target."""
        ids, targets = (np.array(names, object) for names in ([s.id for s in self.sequences], self.encoding.targets))
        rows = {"id": ids.repeat(len(targets)), "target": np.tile(targets, len(ids))}
        return rows | _table(self.series.reshape(len(_SUMS), -1))

    def by_lead(self) -> dict[str, np.ndarray]:
        """The columns of a table with a row for each lead."""
        return {"lead": np.arange(1, self.encoding.horizon + 1)} | _table(self.leads)


@singledispatch
def backtest_of(encoding: Encoding, sequences: list[Sequence]) -> Backtest | None:
    """An empty backtest, for an encoding that has one."""
    return None


backtest_of.register(SeriesEncoding, Backtest)


def naive_errors(encoding: SeriesEncoding, series: list[Sequence], in_sample: bool = False) -> np.ndarray:
    """[N,K]: the mean absolute change over a season in each of the separated `series`, or NaN if it never changes.

    `in_sample`: in the steps before the scored ones, where there are any. Too short a series is measured step by step.
    """
    errors_NK = np.full((len(series), len(encoding.lane.targets)), np.nan)
    for one, errors_K in zip(series, errors_NK, strict=True):
        values_TK = encoding.target_values(one)[: one.warmup if in_sample and one.warmup else None].astype(float)
        if one.earlier is not None and len(one.earlier):
            values_TK = np.concatenate([encoding.target_values(replace(one, values=one.earlier)), values_TK])
        lag = encoding.season if len(values_TK) > encoding.season else 1
        changes_TK = np.abs(values_TK[lag:] - values_TK[:-lag])
        present_TK = changes_TK >= 0
        total_K = changes_TK.sum(axis=0, where=present_TK)
        np.divide(total_K, present_TK.sum(axis=0), out=errors_K, where=total_K > 0)
    return errors_NK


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


def _table(sums: np.ndarray) -> dict[str, np.ndarray]:
    return {"forecasts": sums[0].astype(int)} | _scores(sums)
