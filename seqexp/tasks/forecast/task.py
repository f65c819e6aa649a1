"""The encoding of a forecaster that reads each series' recent history, and the inputs that are known in advance."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from seqexp.data.batching.lanes import any_present
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Sequence
from seqexp.data.encoding_kinds import ForecastEncoding, standardised
from seqexp.data.scaling import Scale, fill_forward
from seqexp.data.time.calendar import LEVELS, calendar_at
from seqexp.data.time.clock import Clock
from seqexp.data.time.intervals import Interval
from seqexp.data.window import SeriesWindow, Window

COLUMN = "task.channels"
"""The feature that tells a lane which target column it holds."""
_ENOUGH_TIMES = 10


@dataclass(frozen=True, kw_only=True)
class SeriesEncoding(ForecastEncoding):
    """A forecast from the last `context` values of its targets, which are always among the features.

    `target_scale` only changes the unit, for one mean and deviation would round a small series away beside a large one.
    The model does the rest. A missing target stays NaN among the inputs.
    """

    season: int
    context: int
    rolling: bool
    apart: bool
    known: tuple[str, ...]
    """The features whose future reaches the head."""
    knees: tuple[float, ...]
    """Under a logarithm, each target's: x becomes asinh(x / knee), which takes 0 and below too. Otherwise empty."""
    means: tuple[float, ...]
    """Of each target in training, as the model sees it. A global scale uses these, and a series with no value yet."""
    deviations: tuple[float, ...]
    interval: tuple[Any, ...]
    """The count and the unit of the usual time between training steps. Without times it is empty."""
    effects: tuple[float, ...] = ()
    """What a deviation of each known input adds to the logarithm of each target in turn. Empty where all are 0."""
    signed: tuple[bool, ...] = ()
    """Whether every training series of each target went below 0. Then any series may. Empty where none did."""

    @property
    def choices(self) -> dict[str, str]:
        chosen = {
            "season": self.season,
            "context": self.context,
            "scale": "rolling" if self.rolling else "global",
            "transform": "log" if self.knees else "none",
            "channels": "apart" if self.apart else "together",
        }
        return {f"task.{key}": str(value) for key, value in chosen.items()}

    @property
    def notes(self) -> list[str]:
        notes = [f"The forecast has {' '.join(f'{key}={value}' for key, value in self.choices.items())}."]
        effects_KN = np.reshape(self.effects, (len(self.targets), -1))
        rises = [
            f"{name}={levels[-1]} against {levels[0]}" if (levels := self.categories.get(name)) else f"1 more {name}"
            for name in self.known
        ]
        for at in np.flatnonzero(effects_KN.any(axis=1))[:3]:
            factors = np.exp(effects_KN[at] / self.input_scale.deviation[self.known_features])
            each = [f"{one:.4g} for {rise}" for rise, one in zip(rises, factors, strict=True) if one != 1]
            notes.append(f"Steady effects: {self.targets[at]} is multiplied by {', '.join(each)}.")
        return notes

    @property
    def looks_back(self) -> int:
        return self.context

    @property
    def lanes(self) -> int:
        return len(self.targets) if self.apart else 1

    @cached_property
    def lane(self) -> SeriesEncoding:
        if self.lanes == 1:
            return self
        scale = self.input_scale.select(self.lane_columns[0, :-1].tolist())
        return replace(
            self,
            features=(*(self.features[at] for at in self.lane_columns[0, :-1]), COLUMN),
            input_scale=Scale(np.r_[scale.mean, 0], np.r_[scale.deviation, 1]),
            targets=self.targets[:1],
            target_scale=self.target_scale.select([0]),
            categories=self.categories | {COLUMN: self.targets},
        )

    @cached_property
    def lane_columns(self) -> np.ndarray:
        """[lanes, F']: what each lane takes of a step's features, which the numbers 1, 2, ... `lanes` follow."""
        count = len(self.features)
        if self.lanes == 1:
            return np.arange(count)[None]
        others = sorted(set(range(count)) - set(self.target_features))
        return np.array([[at, *others, count + lane] for lane, at in enumerate(self.target_features)])

    @cached_property
    def target_features(self) -> list[int]:
        return [self.features.index(name) for name in self.targets]

    @cached_property
    def known_features(self) -> list[int]:
        return [self.features.index(name) for name in self.known]

    def separated(self, sequences: list[Sequence]) -> list[Sequence]:
        if self.lanes == 1 or (sequences and sequences[0].column is not None):
            return sequences
        return [
            replace(one, id=f"{one.id}/{name}", column=column)
            for one in sequences
            for column, name in enumerate(self.targets)
        ]

    def standing_alone(self, split: list[Sequence]) -> list[Sequence]:
        return self.separated(split)

    def joined(self, rows: np.ndarray) -> np.ndarray:
        if self.lanes == 1:
            return rows
        return np.moveaxis(rows[..., 0].reshape(-1, self.lanes, *rows.shape[1:-1]), 1, -1)

    def fed(self, chunk: Sequence, ahead: int = 0) -> list[Steps]:
        lanes = [self.steps(one, 0) for one in self.separated([chunk])]
        return [one._replace(inputs=one.inputs[: len(chunk) - ahead]) for one in lanes]

    def clocked(self, sequence: Sequence) -> Sequence:
        """With the training data's interval, where the sequence is too short to show its own."""
        if sequence.times is None or not self.interval or len(sequence) >= _ENOUGH_TIMES:
            return sequence
        clock, interval = sequence.clock or Clock.of(sequence.times), Interval(*self.interval)
        if (sequence.times.dtype.kind in "mM") != bool(interval.unit):
            return sequence
        return replace(sequence, clock=replace(clock, interval=interval, wall=interval.in_days))

    def cold_steps(self, sequence: Sequence) -> int:
        """Two seasons, or a third of a short series."""
        return min(2 * self.season, len(sequence) // 3)

    def for_training(self, split: list[Sequence]) -> list[Sequence]:
        return [replace(one, warmup=max(one.warmup, self.cold_steps(one))) for one in self.separated(split)]

    def steps(self, sequence: Sequence, number: int) -> Steps:
        """The truth holds the targets, the known inputs, and a 1 where the step before is an origin that is scored."""
        lane, values, count = self.lane, sequence.values, len(sequence)
        if sequence.column is not None:
            values = np.c_[values[:, self.lane_columns[sequence.column, :-1]], np.full(count, sequence.column + 1.0)]
        calendar = [name for name in self.known if name in LEVELS and sequence.times is not None and count]
        truth = np.full((count + self.horizon * bool(calendar), len(lane.targets) + len(self.known) + 1), np.nan)
        truth[:count, :-1] = values[:, lane.target_features + lane.known_features]
        truth[sequence.warmup :, -1] = 1
        if calendar:
            places = [len(lane.targets) + self.known.index(name) for name in calendar]
            truth[count:, places] = calendar_at(sequence, count + np.arange(self.horizon), calendar)
        return Steps(values, truth, number, sequence.first)

    def live_steps(self, steps: Iterable[Any], number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for inputs, _ in super().live_steps(steps, number):
            yield inputs, np.r_[np.asarray(inputs)[self.target_features + self.known_features], 1]

    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        if self.lanes > 1:
            return self.lane.encode(window, before)
        assert window.targets is not None
        given = standardised(window.inputs, window, self.input_scale, self.features)
        inputs = fill_forward(given, window.start, before)
        inputs[..., self.target_features] = given[..., self.target_features]
        count = len(self.targets)
        targets = standardised(window.targets[..., :count], window, self.target_scale, self.targets)
        future = self.input_scale.select(self.known_features).apply(window.targets[..., count:-1])
        return SeriesWindow(
            **{name: getattr(window, name) for name in ("valid", "start", "end", "sequence", "position")},
            inputs=inputs,
            targets=targets.reshape(*window.valid.shape, -1),
            scored=window.valid & any_present(targets) & (window.targets[:, :, 0, -1] == 1),
            future=np.where(np.isfinite(future), future, 0) if self.known else None,
            fresh=window.start,
        )
