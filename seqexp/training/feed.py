"""The windows of a run's training, each with its resets."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.batching.lanes import lockstep
from seqexp.data.batching.layout import Layout
from seqexp.data.batching.options import Batching
from seqexp.data.batching.readers import Steps
from seqexp.data.batching.scoring import scoring_windows
from seqexp.data.batching.strides import Span, StridedBatch, cut_anew, overlapped, padded, sliced, spans, window_rows
from seqexp.data.carry import Carry, ages
from seqexp.data.dataset import Dataset, Sequence, Stream
from seqexp.data.window import Batch, SeriesWindow, Window
from seqexp.errors import UserError
from seqexp.tasks.task import Task

_ORDER, _RESETS, _LENGTHS, _SIMULATED = 1, 2, 3, 4  # keep the uses of one seed apart
_NUMBERS_AT_ONCE = 1 << 17
_WINDOWS_AT_ONCE = 32
_LEAD_IN_ROWS = 4096


TrainingBatch = Batch | StridedBatch


class Cursor(NamedTuple):
    """A place between two windows of an epoch, with all that the later windows take from the earlier ones."""

    windows: int = 0
    """The windows before it."""
    rng: Mapping[str, Any] | None = None
    """The state of the carry policy's random numbers."""
    ages: np.ndarray = np.array(0)
    """[B]: each lane's steps since its last reset, for the burn-in."""
    last_inputs: np.ndarray = np.array(0.0)
    """The last row of encoded inputs, from which missing values are filled."""
    held: Mapping[str, np.ndarray] = {}
    """Under a stride, the steps that the next window runs again."""


class TrainingFeed:
    """Gives training its batches, which are a function of the seed and the epoch."""

    def __init__(self, dataset: Dataset, task: Task, batching: Batching, carry: Carry, seed: int) -> None:
        self.task, self.carry, self.seed = task, carry, seed
        self.stream = dataset.stream
        train = [_without_cold_steps(task, sequence) for sequence in task.per_lane(dataset.train)]
        self.setting = replace(task.carry_setting(batching.window), overlap=batching.window - batching.new_steps)
        self._real = [task.steps(sequence, number) for number, sequence in enumerate(train)]
        self._simulator = task.simulator(train)
        self.steps = self._steps_in(0)
        """The sequences of the epoch that was begun last."""
        self._lengths = np.array([len(steps.inputs) for steps in self.steps])
        resolved = batching.resolve(replace(dataset, train=train))
        self.batching = resolved.for_lengths(self._lengths, task.encoding.last_only, dataset.notes)
        self._layouts: dict[int, Layout] = {}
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
        return None if self.stream else sum(1 for _ in self._window_rows(epoch))

    def epoch(self, epoch: int) -> Generator[TrainingBatch]:
        """The batches of one epoch, counted from 0."""
        with closing(self.seek(epoch, Cursor())) as batches:
            for batch, _ in batches:
                yield batch

    def seek(self, epoch: int, cursor: Cursor) -> Generator[tuple[TrainingBatch, Cursor]]:
        """An epoch's batches from `cursor` on, each with the cursor after it. A generator starts only at its head."""
        rng = np.random.default_rng([self.seed, _RESETS, epoch])
        if cursor.rng:
            rng.bit_generator.state = cursor.rng
        setting = replace(self.setting, rng=rng)
        next_spans = islice(self._spans(epoch), cursor.windows + 1, None)
        if not cursor.windows:
            cursor = self._first_cursor(epoch)
        age, held = cursor.ages, cursor.held
        windows = self._live_windows(self.stream, epoch) if self.stream else self._stored_windows(epoch, cursor)
        with closing(windows):
            for count, window in enumerate(windows, cursor.windows + 1):
                resets = self.carry.resets(window, setting)
                if self.carry.burn_in:
                    ages_TB = ages(window.valid, resets, age)
                    window = replace(window, scored=window.scored & (ages_TB > self.carry.burn_in))
                    age = ages_TB[-1]
                batch: TrainingBatch
                if setting.overlap:
                    batch, held = overlapped(Batch(window, resets), held, next(next_spans).again, self.batching)
                elif self.batching.trims_windows:
                    batch = Batch(window, resets)
                else:
                    batch = padded(Batch(window, resets), self.batching.window)
                yield batch, Cursor(count, rng.bit_generator.state, age, window.inputs[-1], held)

    def past(self, first: Window) -> Window | None:
        """The steps before an epoch's `first` window, if a lane begins there in mid-series and the model looks back."""
        context = self.task.context_steps
        if not context or self.stream:
            return None
        ends = self._steps_before(first)
        if not any(ends):
            return None
        lanes = [  # a lane with no past gets any one step, which its fresh start then clears
            self.steps[number].part(max(end - context, 0), max(end, 1), 1)
            for number, end in zip(first.sequence[0].tolist(), ends, strict=True)
        ]
        return self.task.encode(next(lockstep(lanes, len(lanes), context, horizon=1)))

    def lead_ins(self, epoch: int) -> Iterator[tuple[int, Iterator[Batch]]]:
        """Each lane that continues a sequence at an epoch's first step, with the steps before it in a lane of one."""
        if self.stream or not (layout := self._layout(epoch)).continues:
            return
        setting, horizon = self.task.carry_setting(self.batching.window), self.task.encoding.horizon
        for segment in np.flatnonzero(layout.offset).tolist():
            steps = self.steps[layout.sequence[segment]].part(0, int(layout.offset[segment]), horizon)
            windows = self.task.encoded(scoring_windows([steps], horizon, 1, 1, False, _LEAD_IN_ROWS))
            yield int(layout.lane[segment]), (Batch(window, self.carry.resets(window, setting)) for window in windows)

    def _first_cursor(self, epoch: int) -> Cursor:
        """What an epoch's first window takes from the `lead_ins`."""
        cursor = Cursor()
        for lane, batches in self.lead_ins(epoch):
            age = np.array(0)
            for window, resets in batches:
                age = ages(window.valid, resets, age)[-1]
                last = window.inputs[window.valid][-1]
            if not cursor.ages.ndim:
                size = self.batching.size
                cursor = Cursor(ages=np.zeros(size, int), last_inputs=np.zeros((size, *last.shape), last.dtype))
            cursor.ages[lane], cursor.last_inputs[lane] = age[0], last
        return cursor

    def _live_windows(self, stream: Stream, epoch: int) -> Generator[Window]:
        with ExitStack() as stack:
            live = stream.sequences(epoch, self.batching.size)
            stack.callback(getattr(live, "close", lambda: None))
            sequences = (self.task.live_steps(steps, number) for number, steps in enumerate(live))
            windows = self.task.encoded(self.batching.live_windows(sequences, self.task.encoding.horizon))
            if self.batching.jitter:
                windows = cut_anew(windows, self._spans(epoch), self.batching.in_groups)
            yield from windows

    def _stored_windows(self, epoch: int, cursor: Cursor) -> Generator[Window]:
        """Small windows are gathered and encoded several at once, for each would cost as much as a step on it."""
        layout, encoding = self._layout(epoch), self.task.lane_encoding
        numbers = self.batching.size * self.batching.new_steps * max(len(encoding.features), 1) * (1 + encoding.horizon)
        at_once = min(max(_NUMBERS_AT_ONCE // numbers, 1), _WINDOWS_AT_ONCE)
        remaining = islice(self._window_rows(epoch), cursor.windows, None)
        before = cursor.last_inputs
        self.steps = steps = self._steps_in(epoch)
        while several := list(islice(remaining, at_once)):
            start, stop = several[0].start, several[-1].stop
            block = self.task.encode(layout.gather(steps, start, stop, self.task.encoding.horizon), before)
            before = block.inputs[-1]
            if start == 0 and self.task.context_steps:
                block = self._keeping_history(block)
            yield from sliced(block, [slice(rows.start - start, rows.stop - start) for rows in several])

    def _steps_in(self, epoch: int) -> list[Steps]:
        """The real sequences, and any that the task simulates for this epoch."""
        if self._simulator is None:
            return self._real
        return self._real + self._simulator(np.random.default_rng([self.seed, _SIMULATED, epoch]))

    def _steps_before(self, window: Window) -> list[int]:
        places = zip(window.sequence[0].tolist(), window.position[0].tolist(), strict=True)
        return [max(position - self.steps[number].first, 0) for number, position in places]

    def _keeping_history(self, first: Window) -> Window:
        """Only the cells begin anew where a lane begins in mid-series."""
        assert isinstance(first, SeriesWindow)
        fresh = first.start.copy()
        fresh[0] &= np.equal(self._steps_before(first), 0)
        return replace(first, fresh=fresh)

    def _layout(self, epoch: int) -> Layout:
        """Only the latest is kept."""
        if epoch not in self._layouts:
            rng = np.random.default_rng([self.seed, _ORDER, epoch])
            self._layouts = {epoch: self.batching.layout(self._lengths, rng)}
        return self._layouts[epoch]

    def _window_rows(self, epoch: int) -> Iterator[range]:
        trim = self.batching.jitter > 0 or self.batching.trims_windows
        return window_rows(self._layout(epoch).groups, self._spans(epoch), trim)

    def _spans(self, epoch: int) -> Iterator[Span]:
        return spans(self.batching, np.random.default_rng([self.seed, _LENGTHS, epoch]))


def _without_cold_steps(task: Task, sequence: Sequence) -> Sequence:
    cold = task.cold_steps(sequence)
    return replace(sequence, warmup=cold) if cold > sequence.warmup else sequence
