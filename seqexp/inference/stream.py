"""Feed a model its steps as they come. The outputs are those that the whole sequence would give."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from seqexp.data.batching.lanes import lockstep
from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Sequence
from seqexp.data.window import Batch, Window
from seqexp.errors import UserError
from seqexp.inference.continuity import LastStep, with_missed_steps
from seqexp.inference.inputs import NewData
from seqexp.nn.heads.tokens import Tokens
from seqexp.nn.readout import Readout
from seqexp.training.checkpoint import Arrays
from seqexp.training.scoring import Scorer

_WINDOWS = (1, 16, 256)
"""Few lengths, so few compilations."""


class Lanes:
    """Sequences that go on side by side, and all that their next steps depend on."""

    def __init__(self, scorer: Scorer, count: int) -> None:
        self.scorer, self.task, self.count = scorer, scorer.task, count
        self.width = scorer.model.head.width * self.task.lanes
        """The outputs of a sequence's step, as `Task.predict` takes them."""
        lanes = count * self.task.lanes
        self.state = scorer.model.initial_state(lanes)
        self.position = np.zeros(lanes, np.int64)
        self.filled = np.zeros((lanes, len(self.task.lane_encoding.features)), np.float32)
        """The last standardised inputs, which stand in for a missing one."""
        head, is_plain = scorer.model.head, type(scorer.model.architecture.readout) is Readout
        self._head = head.in_numpy(scorer.model.head_weights) if is_plain and isinstance(head, Tokens) else None

    def advance(self, chunks: list[Sequence], ahead: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Take a chunk that is not empty for each of the first sequences. Yields [T,B,K] outputs, and each one's steps.

        A chunk's last `ahead` rows only give the known inputs' future.
        """
        task = self.task
        setting = task.carry_setting(self.scorer.window)
        fed = [steps for chunk in chunks for steps in task.stream_steps(chunk, ahead)]
        longest = max(map(len, chunks)) - ahead
        length = next((length for length in _WINDOWS if 4 * length > longest), _WINDOWS[-1])
        for raw in self._windows(fed, length):
            window = task.encode(raw, self.filled)
            batch = Batch(window, self.scorer.carry.resets(window, setting))
            outputs = self._run(batch)
            counts = window.valid.sum(axis=0)
            self.position = self.position + counts
            if task.encoding.features:
                (moved,) = counts.nonzero()
                latest = window.inputs[counts[moved] - 1, moved]
                self.filled[moved] = np.where(np.isnan(latest), 0, latest)
            yield outputs.reshape(length, self.count, -1), counts[:: task.lanes]

    def last_outputs(self, chunks: list[np.ndarray]) -> np.ndarray:
        """[chunks, K]: advance, and keep only the outputs of each chunk's last step."""
        last = np.zeros((self.count, self.width), np.float32)
        for outputs_TBK, counts in self.advance([Sequence("", chunk) for chunk in chunks]):
            moved = np.flatnonzero(counts)
            last[moved] = outputs_TBK[counts[moved] - 1, moved]
        return last[: len(chunks)]

    def _run(self, batch: Batch) -> np.ndarray:
        """Move the state over a window, and return the head's outputs."""
        if self._head is None:
            outputs, self.state = self.scorer.advance(batch, self.state)
            return outputs.numpy()
        hidden_TBH, self.state, *_ = self.scorer.unroll(batch, self.state, gates=False)
        return self._head(hidden_TBH.numpy().reshape(batch.resets.size, -1))

    def _windows(self, fed: list[Steps], length: int) -> Iterator[Window]:
        """A sequence starts only once, and never ends."""
        lanes = len(self.position)
        if len(fed) == lanes and all(len(steps.inputs) == 1 and steps.truth is None for steps in fed):
            # Batching one step would cost as much as computing it.
            inputs = np.array([[steps.inputs[0] for steps in fed]])
            position = self.position[None]
            valid = np.ones((1, lanes), bool)
            yield Window(inputs, None, valid, valid, position == 0, ~valid, np.arange(lanes)[None], position)
            return
        placed = [steps._replace(number=lane, first=int(self.position[lane])) for lane, steps in enumerate(fed)]
        for raw in lockstep(placed, lanes, length, horizon=self.task.encoding.horizon):
            yield replace(raw, start=raw.position == 0, end=np.zeros_like(raw.end))


class Stream:
    """Feeds one sequence to a model in chunks, as they come. `TrainedModel.stream` makes one."""

    def __init__(self, scorer: Scorer, inputs: NewData, state: Mapping[str, Any] | None = None) -> None:
        architecture = scorer.model.architecture
        if not architecture.causal:
            raise UserError(
                f"{architecture.block_name} needs a sequence's later steps, so it has no stream. Use predict."
            )
        self._lanes, self._inputs, self._model = Lanes(scorer, 1), inputs, scorer.model
        self._last = LastStep()
        self._outputs = np.zeros((0, self._lanes.width), np.float32)
        self._checksum = 0
        for _, weight in sorted(scorer.model.get_weights().items()):
            self._checksum = zlib.crc32(weight.tobytes(), self._checksum)
        if state is not None:
            self._restore(state)

    @property
    def state(self) -> Arrays:
        """A copy, as plain arrays: for `numpy.savez(path, **stream.state)` and `model.stream(state=...)`."""
        return self._numbers() | self._last.to_arrays()

    @property
    def columns(self) -> Arrays:
        """The latest feed's quantiles and `mean`, by their names in a table. Each is shaped as the prediction was."""
        return self._lanes.task.further_columns(self._model.head, self._outputs)

    def _numbers(self) -> Arrays:
        lanes = self._lanes
        return {name: part.numpy().flatten() for name, part in lanes.state.items()} | {
            "position": np.array(lanes.position[0]),
            "filled": lanes.filled.flatten(),
            "weights_checksum": np.array(self._checksum, np.int64),
        }

    def feed(self, chunk: Any, future: Any = None) -> np.ndarray:
        """Take the next steps, and predict at each.

        Args:
            chunk: [t,F] numbers, a DataFrame's rows, one row as a Series or a dictionary, or a string.
            future: For a run with `data.known`: the `task.horizon` rows after the chunk, in the same form. Only their
                known inputs are read.

        Returns:
            A row for each step, shaped as by `TrainedModel.predict`. A text's first feed has one more, for its start.
            On a grid of times, the steps that were missed since the last chunk come first.
        """
        first = not self._lanes.position[0]
        steps = self._inputs.chunk(chunk, first)
        rows = [np.zeros((0, self._lanes.width), np.float32)]
        if len(steps):
            task, table = self._lanes.task, self._inputs.table
            missed = self._last.missed_times(steps, table)
            whole = steps if future is None else self._inputs.with_future(chunk, future)
            if absent := task.missing_future([whole], [len(steps) - 1]):
                raise UserError(f"{absent} Give those rows as feed(chunk, future=rows).")
            fed = self._lanes.advance([with_missed_steps(whole, missed, task.encoding, table)], len(whole) - len(steps))
            rows += [outputs_TBK[: counts[0], 0] for outputs_TBK, counts in fed]
            self._last = self._last.after(steps)
        self._outputs = np.concatenate(rows)
        return self._lanes.task.predict(self._model.head, self._outputs)

    def _restore(self, state: Mapping[str, Any]) -> None:
        cure = "Give the `state` of a stream of this run, or start anew without one."
        arrays = {}
        for name, like in self._numbers().items():
            try:
                arrays[name] = np.array(state[name], like.dtype)
            except (KeyError, IndexError, TypeError, ValueError):
                raise UserError(f"The state lacks the numbers of {name}. {cure}") from None
            if arrays[name].shape != like.shape or not np.isfinite(arrays[name]).all():
                raise UserError(f"The state's {name} should be finite numbers of shape {like.shape}. {cure}")
        if arrays["weights_checksum"] != self._checksum:
            raise UserError(f"The state was made with other weights, and means nothing to these. {cure}")
        lanes = self._lanes
        count = len(lanes.position)
        lanes.state = self._model.as_state({name: arrays[name].reshape(count, -1) for name in lanes.state})
        lanes.position = arrays["position"].repeat(count)
        lanes.filled = arrays["filled"].reshape(lanes.filled.shape)
        self._last = LastStep.of(state)
