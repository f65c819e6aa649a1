"""`task=forecast`: a forecaster that reads each series' recent history, and the inputs that are known in advance."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.base.messages import log
from seqexp.data.batching.lanes import any_present
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.scaling import fill_forward
from seqexp.data.source import Source
from seqexp.data.time.calendar import LEVELS, calendar_at
from seqexp.data.time.clock import Clock
from seqexp.data.time.intervals import Interval
from seqexp.data.window import SeriesWindow, Window
from seqexp.nn.head import Head
from seqexp.nn.heads import Point, Quantiles
from seqexp.nn.inputs import Inputs
from seqexp.nn.settings import ModelSettings
from seqexp.tasks.columns import standardised
from seqexp.tasks.forecast.backtest import Backtest
from seqexp.tasks.forecast.bounds import rounded
from seqexp.tasks.forecast.calibration import interval_factor, rare_mean_factor
from seqexp.tasks.forecast.covariates import check_plan, effect_notes, missing_covariates
from seqexp.tasks.forecast.error_units import changes_so_far
from seqexp.tasks.forecast.figure import forecast_figure
from seqexp.tasks.forecast.holdout import full_test_keys
from seqexp.tasks.forecast.horizon import HorizonTask
from seqexp.tasks.forecast.mean import QuantilesAndMean
from seqexp.tasks.forecast.model import SeriesInputs
from seqexp.tasks.forecast.naive import naive_rmse
from seqexp.tasks.forecast.new_series import FEW_VALUES, is_new
from seqexp.tasks.forecast.readout import RARE_MEANS, WIDENING
from seqexp.tasks.forecast.series import SeriesFit, SeriesKeys, bound_notes, fit_series, lane_columns, lane_encoding
from seqexp.tasks.forecast.simulation import Simulator, simulation_keys
from seqexp.tasks.task import Baseline, Columns, Evaluator, Origins, Predictor, Wanted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENOUGH_TIMES = 10
"""A sequence with fewer steps may not show its interval."""


@dataclass(frozen=True, kw_only=True)
class Forecast(SeriesKeys, HorizonTask):
    """Forecast from the last values of the targets, in the scale of those values. A missing one stays NaN."""

    name = "forecast"
    target_role = "series"
    default_head = Quantiles

    def split_keys(self, dataset: Dataset, source: Source) -> dict[str, Any]:
        return full_test_keys(dataset, source, self.horizon) if self.full_test else {}

    def decisions(self, dataset: Dataset, config: Mapping[str, Any]) -> dict[str, Any]:
        return simulation_keys(self, dataset, config)

    def fit(self, dataset: Dataset) -> Encoding:
        return fit_series(self, self.season, super().fit(dataset), dataset)

    @cached_property
    def series(self) -> SeriesFit:
        """What `fit` measured and chose."""
        return SeriesFit.of(self.encoding)

    @property
    def choices(self) -> dict[str, str]:
        series = self.series
        return {
            "task.season": str(series.season),
            "task.context": str(series.context),
            "task.scale": "rolling" if series.rolling else "global",
            "task.transform": "log" if series.asinh_scales else "none",
            "task.channels": "apart" if series.apart else "together",
            "task.mase_season": str(series.mase_season),
            "task.bounds": json.dumps(series.bounds[0], separators=(",", ":")) if series.bounds_given else "auto",
        }

    def check(self, dataset: Dataset) -> None:
        dataset.notes.append(f"The forecast has {' '.join(f'{key}={value}' for key, value in self.choices.items())}.")
        dataset.notes += effect_notes(self.encoding, self.series.effects, self.series.covariates)
        dataset.notes += bound_notes(self.encoding.targets, self.series)
        if self.simulated:
            dataset.notes.append(
                f"With task.simulated={self.simulated}, that fraction of training is simulated series."
            )
        if "test_share" in dataset.decided:
            dataset.notes.append(
                "No test is held out, for one that scores every lead would take over a quarter of a series. "
                f"To have it, set data.test_steps={self.horizon}."
            )
        for name, split in (("valid", dataset.valid), ("test", dataset.test)):
            if split and not any(sequence.warmup for sequence in split):
                dataset.notes.append(
                    f"Each series of the {name} split is scored from its own first step. If they continue the training "
                    f"series, give them all as data.train, with data.{name}_steps."
                )
        super().check(dataset)

    # From sequences to windows

    def steps(self, sequence: Sequence, number: int) -> Steps:
        """The truth holds the targets, the known inputs, and a 1 where the step before is an origin that is scored."""
        lane, values, count = self.lane_encoding, sequence.values, len(sequence)
        if sequence.column is not None:
            own = values[:, self._lane_columns[sequence.column, :-1]]
            values = np.c_[own, np.full(count, sequence.column + 1.0)]
        dated = sequence.times is not None and count > 0
        calendar = [name for name in lane.known if name in LEVELS and dated]
        ahead = lane.horizon if calendar else 0
        truth = np.full((count + ahead, len(lane.targets) + len(lane.known) + 1), np.nan)
        truth[:count, :-1] = values[:, self._truth_features]
        truth[sequence.warmup :, -1] = 1
        if calendar:
            columns = [len(lane.targets) + lane.known.index(name) for name in calendar]
            truth[count:, columns] = calendar_at(sequence, count + np.arange(ahead), calendar)
        return Steps(values, truth, number, sequence.first)

    def live_steps(self, steps: Iterable[Any], number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for inputs, _ in super().live_steps(steps, number):
            yield inputs, np.r_[np.asarray(inputs)[self._truth_features], 1]

    def stream_steps(self, chunk: Sequence, ahead: int = 0) -> list[Steps]:
        lanes = [self.steps(sequence, 0) for sequence in self.per_lane([chunk])]
        return [steps._replace(inputs=steps.inputs[: len(chunk) - ahead]) for steps in lanes]

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        assert window.targets is not None
        lane = self.lane_encoding
        given = standardised(window.inputs, window, lane.input_scale, lane.features)
        inputs = fill_forward(given, window.start, before)
        inputs[..., lane.target_features] = given[..., lane.target_features]
        count = len(lane.targets)
        targets = standardised(window.targets[..., :count], window, lane.target_scale, lane.targets)
        future = lane.input_scale.select(lane.known_features).apply(window.targets[..., count:-1])
        return SeriesWindow(
            **{name: getattr(window, name) for name in ("valid", "start", "end", "sequence", "position")},
            inputs=inputs,
            targets=targets.reshape(*window.valid.shape, -1),
            scored=window.valid & any_present(targets) & (window.targets[:, :, 0, -1] == 1),
            future=np.where(np.isfinite(future), future, 0) if lane.known else None,
            fresh=window.start,
        )

    @cached_property
    def _truth_features(self) -> list[int]:
        """Where a lane's targets and known inputs lie among its features."""
        lane = self.lane_encoding
        return [lane.features.index(name) for name in (*lane.targets, *lane.known)]

    def cold_steps(self, sequence: Sequence) -> int:
        """Where there are launches, they alone teach how a series begins: an old one's first steps are steadier."""
        series = self.series
        if not series.beginnings:  # a short context then has no scale
            return min(2 * series.season, len(sequence) // 3)
        return 0 if is_new(sequence, series.launched_after) else min(FEW_VALUES, len(sequence) // 3)

    def simulator(self, train: list[Sequence]) -> Simulator | None:
        assert self.simulated != "auto", "`decisions` gives its value"
        return Simulator(self, train, self.simulated) if self.simulated else None

    def completed(self, sequence: Sequence) -> Sequence:
        """With the training data's interval, where the sequence is too short to show its own."""
        if sequence.times is None or not self.series.interval or len(sequence) >= _ENOUGH_TIMES:
            return sequence
        clock, interval = sequence.clock or Clock.of(sequence.times), Interval(*self.series.interval)
        if (sequence.times.dtype.kind in "mM") != bool(interval.unit):
            return sequence
        return replace(sequence, clock=replace(clock, interval=interval, wall=interval.in_days))

    @property
    def context_steps(self) -> int:
        return self.series.context

    # Under task.channels=apart, each target takes a lane

    @property
    def lanes(self) -> int:
        return len(self._lane_columns)

    @cached_property
    def lane_encoding(self) -> Encoding:
        return lane_encoding(self.encoding)

    @cached_property
    def _lane_columns(self) -> np.ndarray:
        return lane_columns(self.encoding)

    def per_lane(self, sequences: list[Sequence]) -> list[Sequence]:
        if self.lanes == 1 or (sequences and sequences[0].column is not None):
            return sequences
        return [
            replace(sequence, id=f"{sequence.id}/{name}", column=column)
            for sequence in sequences
            for column, name in enumerate(self.encoding.targets)
        ]

    def join_lanes(self, rows: np.ndarray) -> np.ndarray:
        if self.lanes == 1:
            return rows
        return np.moveaxis(rows[..., 0].reshape(-1, self.lanes, *rows.shape[1:-1]), 1, -1)

    # The model, and its scores

    def inputs(self, encoding: Encoding, settings: ModelSettings) -> Inputs:
        return SeriesInputs(encoding, settings)

    def objective(self, head: Head) -> str:
        """The head's own, but scaled: the pinball loss always, and a point's error where there are several targets."""
        if type(head) is Point and len(self.encoding.targets) > 1:
            return "mase"
        return "scaled_pinball" if head.headline == "pinball" else head.headline

    def evaluator(self, head: Head, sequences: list[Sequence]) -> Evaluator | None:
        return Backtest(self, sequences, self.series.season, self.series.mase_season, head)

    def calibration(self, predictor: Predictor, train: list[Sequence], valid: list[Sequence]) -> dict[str, float]:
        if not isinstance(predictor.head, QuantilesAndMean):
            return {}
        widening = interval_factor(self, predictor, valid)
        if widening != 1:
            log.info(f"Calibrated on the validation data, the intervals are {widening:.2f} times as wide.")
        has_zeros = self.simulated and any((self.target_values(sequence) == 0).any() for sequence in train)
        of_means = rare_mean_factor(self, predictor, train) if has_zeros else 1
        return {f"head/{WIDENING}": math.log(widening), f"head/{RARE_MEANS}": math.log(of_means)}

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        seasonal = Backtest(self, test, self.series.season, self.series.mase_season).naive().overall()
        last_value = naive_rmse(self, test, 1)
        baselines = [] if last_value is None else [Baseline("last_value", "rmse", last_value)]
        baselines.append(Baseline("seasonal_naive", "rmse", seasonal["rmse"]))
        return baselines + [Baseline(f"seasonal_naive_{name}", name, seasonal[name]) for name in ("mase", "smape")]

    def error_units(self, sequence: Sequence) -> np.ndarray:
        """The series' own change over a season. While it is flat, the training data's standard deviation stands in."""
        values = sequence.values if sequence.earlier is None else np.concatenate([sequence.earlier, sequence.values])
        targets_TK = self.target_values(replace(sequence, values=values)).astype(float)
        units_TK = changes_so_far(targets_TK, self.series.season, self.lane_encoding.target_scale.deviation)
        return units_TK[len(values) - len(sequence) :]

    def figure(self, predictor: Predictor, sequences: list[Sequence], split: str) -> Figure | None:
        horizon = self.encoding.horizon
        origins = [
            sequence.warmup - 1 if sequence.warmup else max(len(sequence) - 1 - horizon, len(sequence) // 2)
            for sequence in sequences
        ]
        return forecast_figure(self, predictor, sequences, origins, f"Forecasts of the {split} split")

    def predict(self, head: Head, outputs_NK: np.ndarray) -> np.ndarray:
        return rounded(super().predict(head, outputs_NK), self.encoding.target_scale.mean)

    def further_columns(self, head: Head, outputs_NK: np.ndarray) -> Columns:
        columns = super().further_columns(head, outputs_NK)
        return {name: rounded(values, self.encoding.target_scale.mean) for name, values in columns.items()}

    def origins(self, sequences: list[Sequence], asked: Origins) -> list[Wanted]:
        chosen = super().origins(sequences, asked)
        for one in chosen:
            check_plan(self.encoding, self.series.covariates, one.sequence, one.steps[-1])
        return chosen

    def missing_future(self, sequences: list[Sequence], origins: list[int]) -> str | None:
        """Those that are given, but far from any so far, are refused."""
        if not self.encoding.known:
            return None
        for sequence, origin in zip(sequences, origins, strict=True):
            check_plan(self.encoding, self.series.covariates, sequence, min(origin, self.last_known_step(sequence)))
        return missing_covariates(self.encoding, sequences, origins)
