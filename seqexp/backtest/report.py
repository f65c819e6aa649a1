"""Score each model's forecasts of the same points, and lay the scores out as tables."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from seqexp.backtest.cutoffs import Panel
from seqexp.backtest.forecast_files import POINT, QUANTILE
from seqexp.tasks.forecast.backtest import error_scales
from seqexp.tasks.forecast.scores import SUMS, scores, terms


def scored_points(points: pd.DataFrame, panel: Panel, mase_season: int) -> pd.DataFrame:
    """Those of `points` that have an `actual` value, with their `step` among all the panel's and their series' `scale`.

    That is measured on the steps up to the series' first origin.
    """
    task = panel.task
    lengths = np.array(list(map(len, panel.series)))
    points = points[points["origin"] + points["lead"] < lengths[points["series"]]]
    numbers, targets = points["series"].to_numpy(), points["target"].to_numpy()
    steps = (np.cumsum(lengths) - lengths)[numbers] + points["origin"] + points["lead"]
    values_TK = np.concatenate([task.target_values(sequence) for sequence in panel.series])
    firsts = points.groupby("series")["origin"].min().reindex(range(len(lengths)), fill_value=-1)
    behind = [replace(one, warmup=max(first + 1, 0)) for one, first in zip(panel.series, firsts, strict=True)]
    scales_NK = error_scales(task, behind, mase_season, in_sample=True).reshape(len(lengths), -1)
    points = points.assign(
        step=steps, actual=values_TK[steps, targets].astype(float), scale=scales_NK[numbers, targets]
    )
    return points.dropna(subset="actual").sort_values(POINT, ignore_index=True)


class Report:
    """The scores of `models` on `points`, all of which each has forecast. `levels` are the run's own quantiles."""

    def __init__(
        self, panel: Panel, points: pd.DataFrame, models: dict[str, pd.DataFrame], levels: list[float]
    ) -> None:
        self.panel, self.points = panel, points
        self.forecasts = {
            name: points[POINT].merge(own, "left", POINT).drop(columns=POINT) for name, own in models.items()
        }
        self.terms: dict[str, pd.DataFrame] = {}
        self.intervals: dict[str, float] = {}
        actual, scales = points["actual"].to_numpy(), points["scale"].to_numpy()
        for name, forecasts in self.forecasts.items():
            whole = forecasts.dropna(axis="columns")
            quantiles = {float(column[1:]): whole[column].to_numpy() for column in whole if QUANTILE.fullmatch(column)}
            quantiles[0.5] = whole["prediction"].to_numpy()
            if levels and quantiles.keys() >= set(levels):
                quantiles = {level: quantiles[level] for level in {*levels, 0.5}}
            own = pd.DataFrame(terms(actual, quantiles, scales))
            if sorted(quantiles) != levels:  # the loss of other quantiles does not compare
                own["pinball"] = np.nan
            own["mean_error"] = whole["mean"] - actual if "mean" in whole else np.nan
            self.terms[name] = own
            self.intervals[name] = round(max(quantiles) - min(quantiles), 6) or np.nan

    def by(self, columns: pd.DataFrame) -> pd.DataFrame:
        """A row for each model and each group of points that agree in these `columns`."""
        groups = columns.groupby(list(columns), sort=False, dropna=False).ngroup().to_numpy()
        labels = columns.iloc[np.unique(groups, return_index=True)[1]].reset_index(drop=True)
        tables = []
        for name, own in self.terms.items():
            sums = own.groupby(groups).sum(min_count=1)
            table = pd.DataFrame(
                {"model": name, "forecasts": sums["count"]} | scores(sums[list(SUMS)].to_numpy(float).T)
            )
            table["interval"] = self.intervals[name]
            table["mean_bias"] = sums["mean_error"] / sums["size"].where(sums["size"] > 0)
            tables.append(pd.concat([_apart_from(labels, table), table], axis=1))
        return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)

    def models(self) -> pd.DataFrame:
        """A row for each model."""
        return self.by(pd.DataFrame({"all": np.zeros(len(self.points))})).drop(columns="all")

    def series_columns(self) -> pd.DataFrame:
        """Each point's `id`, the user's own id columns, and the name of its target."""
        own = pd.DataFrame([{"id": one.id} | (one.id_columns or {}) for one in self.panel.series])
        targets = np.array(self.panel.task.encoding.targets, object)[self.points["target"]]
        return own.iloc[self.points["series"]].reset_index(drop=True).assign(target=targets)

    def every_forecast(self) -> pd.DataFrame:
        """A row for each model and point, with the columns of `predict`."""
        points, series = self.points, self.panel.series
        firsts = np.array([sequence.first for sequence in series])
        columns = {
            "cutoff": points["cutoff"],
            "position": points["origin"] + firsts[points["series"]],
            "lead": points["lead"],
        }
        if series[0].times is not None:
            steps, times = (points["origin"] + points["lead"]).to_numpy(), np.empty(len(points), object)
            for number, rows in points.groupby("series").indices.items():
                times[rows] = series[number].shown_times(steps[rows])
            columns["target_time"] = times
        parts = [pd.DataFrame({"model": name} | columns).join(own) for name, own in self.forecasts.items()]
        table = pd.concat(parts).assign(actual=lambda table: points["actual"].to_numpy()[table.index])
        ids = _apart_from(self.series_columns(), table).iloc[table.index]
        return pd.concat([ids.reset_index(drop=True), table.reset_index(drop=True)], axis=1)


def _apart_from(labels: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """A user's column may have the name of one of ours, such as `model`. It then ends in an underscore."""
    return labels.rename(columns=lambda name: f"{name}_" if name in table else name)
