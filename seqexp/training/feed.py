"""The windows of a run's training, each with its resets."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from seqexp.data.batching.lanes import lockstep
from seqexp.data.batching.options import Batching, Contiguous, Even, Lockstep, Packed
from seqexp.data.batching.strides import Span, StridedBatch, count_windows, cut_anew, overlapped, padded, sliced, spans
from seqexp.data.carry import Carry, ages
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.window import Batch, SeriesWindow, Window
from seqexp.errors import UserError
from seqexp.tasks.task import Task

_ORDER, _RESETS, _LENGTHS = 1, 2, 3  # keep the uses of one seed apart
_NUMBERS_AT_ONCE = 1 << 17


TrainingBatch = Batch | StridedBatch


class TrainingFeed:
    """Gives training its batches. They are a function of the seed and the epoch, so a resumed run replays them."""

    def __init__(self, dataset: Dataset, task: Task, batching: Batching, carry: Carry, seed: int) -> None:
        self.task, self.carry, self.seed, self.stream = task, carry, seed, dataset.stream
        train = [_without_cold_steps(task, sequence) for sequence in task.per_lane(dataset.train)]
        self.batching = batching.settle(replace(dataset, train=train))
        self.setting = replace(task.carry_setting(batching.window), overlap=batching.window - batching.new_steps)
        self.steps = [task.steps(sequence, number) for number, sequence in enumerate(train)]
        self.batching.check()
        carry.check(self.setting)
        if task.encoding.last_only and self.batching.cuts_sequences:
            if len(train) > 1:
                raise UserError(
                    f"batching={self.batching.name} cuts sequences, and these are scored at their last step. "
                    "Use batching=auto."
                )
            raise UserError(
                "One training sequence that is scored at its last step gives a single target. "
                "Give several sequences, or a label for each step with task.scored=every."
            )
        if not self.stream and not any(batch.window.scored.any() for batch in self.epoch(0)):
            raise self.nothing_scored()

    def nothing_scored(self) -> UserError:
        """The error for training data in which no step is scored."""
        if self.carry.burn_in:
            return UserError(
                f"carry.burn_in={self.carry.burn_in} leaves no target to train on: no lane goes on for longer "
                "without a reset. Lower it, or let the state run longer (carry=stateful, a smaller batching.size)."
            )
        return UserError("The training data has no target: its sequences are too short, or every target is missing.")

    def count(self, epoch: int) -> int | None:
        """The windows in an epoch. A generator's are not known."""
        if self.stream:
            return None
        lengths = [len(steps.inputs) for steps in self._ordered(epoch)]
        if self.batching.jitter:
            return count_windows(self.batching.stretches(lengths), self._spans(epoch))
        return self.batching.by_stride().count(lengths)

    def epoch(self, epoch: int) -> Generator[TrainingBatch]:
        """The batches of one epoch, counted from 0."""
        with ExitStack() as stack:
            sequences: Iterable[Any]
            if self.stream:
                live = self.stream.sequences(epoch, self.batching.size)
                stack.callback(getattr(live, "close", lambda: None))
                sequences = (self.task.live_steps(steps, number) for number, steps in enumerate(live))
            else:
                sequences = self._ordered(epoch)
            batching, horizon = self.batching, self.task.encoding.horizon
            length, several = batching.new_steps, self._windows_at_once()
            long = replace(batching.by_stride(), window=several * length)
            windows = self.task.encoded(long.windows(sequences, horizon))
            if several > 1:
                windows = sliced(windows, length)
            if self.task.context_steps and not self.stream:
                windows = chain(map(self._going_on, islice(windows, 1)), windows)
            if batching.jitter:
                windows = cut_anew(windows, self._spans(epoch), batching.in_groups)
            batches = self._with_resets(windows, epoch)
            if self.setting.overlap:
                yield from overlapped(batches, self._spans(epoch), batching)
            else:
                yield from (padded(batch, batching.window) for batch in batches) if batching.jitter else batches

    def past(self, first: Window) -> Window | None:
        """The steps before an epoch's `first` window, if a lane begins there in mid-series and the model looks back."""
        if not (reach := self.task.context_steps) or self.stream or not any(ends := self._steps_before(first)):
            return None
        lanes = [  # a lane with no past gets any one step, which its fresh start then clears
            self.steps[number].part(max(end - reach, 0), max(end, 1), 1)
            for number, end in zip(first.sequence[0].tolist(), ends, strict=True)
        ]
        return self.task.encode(next(lockstep(lanes, len(lanes), reach, horizon=1)))

    def _windows_at_once(self) -> int:
        """A small window costs as much to make as a step on it. Our batchings' windows can be cut from longer ones."""
        batching, encoding = self.batching, self.task.lane_encoding
        if self.stream or type(batching) not in (Contiguous, Even, Lockstep, Packed):
            return 1
        numbers = batching.size * batching.new_steps * max(len(encoding.features), 1) * (1 + encoding.horizon)
        return min(max(_NUMBERS_AT_ONCE // numbers, 1), 16)

    def _steps_before(self, window: Window) -> list[int]:
        places = zip(window.sequence[0].tolist(), window.position[0].tolist(), strict=True)
        return [max(position - self.steps[number].first, 0) for number, position in places]

    def _going_on(self, first: Window) -> Window:
        """Only the cells begin anew where a lane begins in mid-series."""
        assert isinstance(first, SeriesWindow)
        fresh = first.start.copy()
        fresh[0] &= np.equal(self._steps_before(first), 0)
        return replace(first, fresh=fresh)

    def _with_resets(self, windows: Iterable[Window], epoch: int) -> Iterator[Batch]:
        setting = replace(self.setting, rng=np.random.default_rng([self.seed, _RESETS, epoch]))
        age = np.zeros((1, self.batching.size), int)
        for window in windows:
            resets = self.carry.resets(window, setting)
            if self.carry.burn_in:
                age = ages(window.valid, resets, age[-1])
                window = replace(window, scored=window.scored & (age > self.carry.burn_in))
            yield Batch(window, resets)

    def _spans(self, epoch: int) -> Iterator[Span]:
        return spans(self.batching, np.random.default_rng([self.seed, _LENGTHS, epoch]))

    def _ordered(self, epoch: int) -> list[Any]:
        if not self.batching.shuffle:
            return self.steps
        return self.batching.shuffled(
            self.steps, np.random.default_rng([self.seed, _ORDER, epoch]), self.task.encoding.horizon
        )


def _without_cold_steps(task: Task, sequence: Sequence) -> Sequence:
    cold = task.cold_steps(sequence)
    return replace(sequence, warmup=cold) if cold > sequence.warmup else sequence
