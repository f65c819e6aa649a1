"""Feed a model its steps as they come. The outputs are those that the whole sequence would give."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from seqexp.data.batching import lockstep
from seqexp.data.carry import Setting
from seqexp.data.feed import Batch
from seqexp.data.readers import Steps
from seqexp.errors import UserError
from seqexp.inference.inputs import NewData
from seqexp.training.checkpoint import Arrays
from seqexp.training.scoring import Scorer

_WINDOWS = (1, 16, 256)
"""Few lengths, so few compilations."""


class Lanes:
    """Sequences that go on side by side, and all that their next steps depend on."""

    def __init__(self, scorer: Scorer, count: int) -> None:
        self.scorer, self.encoding = scorer, scorer.model.encoding
        self.state = scorer.model.initial_state(count)
        self.position = np.zeros(count, np.int64)
        self.filled = np.zeros((count, len(self.encoding.features)), np.float32)
        """The last standardised inputs, which stand in for a missing one."""

    def advance(self, chunks: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Take a chunk that is not empty for each of the first lanes. Yields [T,B,K] outputs, and each lane's steps."""
        longest, setting = max(map(len, chunks)), Setting(self.scorer.window, self.encoding.end_of_sentence)
        length = next((length for length in _WINDOWS if 4 * length > longest), _WINDOWS[-1])
        steps = [Steps(chunk, None, lane, int(self.position[lane])) for lane, chunk in enumerate(chunks)]
        for raw in lockstep(steps, len(self.position), length):
            window = self.encoding.encode(replace(raw, start=raw.position == 0, end=raw.end & False), self.filled)
            unrolled = self.scorer.unroll(Batch(window, self.scorer.carry.resets(window, setting)), self.state)
            counts = window.valid.sum(axis=0)
            self.state, self.position = unrolled.state, self.position + counts
            if self.encoding.features:
                moved = np.flatnonzero(counts)
                self.filled[moved] = window.inputs[counts[moved] - 1, moved]
            yield self.scorer.model.outputs(unrolled).numpy(), counts

    def last_outputs(self, chunks: list[np.ndarray]) -> np.ndarray:
        """[chunks, K]: advance, and keep only the outputs of each chunk's last step."""
        last = np.zeros((len(self.position), self.scorer.model.head.width), np.float32)
        for outputs_TBK, counts in self.advance(chunks):
            moved = np.flatnonzero(counts)
            last[moved] = outputs_TBK[counts[moved] - 1, moved]
        return last[: len(chunks)]


class Stream:
    """Feeds one sequence to a model in chunks, as they come. `TrainedModel.stream` makes one."""

    def __init__(self, scorer: Scorer, inputs: NewData, state: Mapping[str, Any] | None = None) -> None:
        if not (architecture := scorer.model.architecture).causal:
            raise UserError(
                f"{architecture.block_name} needs a sequence's later steps, so it has no stream. Use predict."
            )
        self._lanes, self._inputs, self._head = Lanes(scorer, 1), inputs, scorer.model.head
        self._digest = 0
        for _, weight in sorted(scorer.model.get_weights().items()):
            self._digest = zlib.crc32(weight.tobytes(), self._digest)
        if state is not None:
            self._restore(state)

    @property
    def state(self) -> Arrays:
        """A copy, as plain arrays: for `numpy.savez(path, **stream.state)` and `model.stream(state=...)`."""
        lanes = self._lanes
        return {name: part.numpy()[0].copy() for name, part in lanes.state.items()} | {
            "position": np.array(lanes.position[0]),
            "filled": lanes.filled[0].copy(),
            "weights_checksum": np.array(self._digest, np.int64),
        }

    def feed(self, chunk: Any) -> np.ndarray:
        """Take the next steps, and predict at each.

        Args:
            chunk: [t,F] numbers, a DataFrame's rows, or a string.

        Returns:
            A row for each step, shaped as by `TrainedModel.predict`. A text's first feed has one more, for its start.
        """
        steps = self._inputs.chunk(chunk, first=not self._lanes.position[0])
        rows = [np.zeros((0, self._head.width), np.float32)]
        if len(steps):
            rows += [outputs_TBK[: counts[0], 0] for outputs_TBK, counts in self._lanes.advance([steps])]
        return self._head.predict(np.concatenate(rows))

    def _restore(self, state: Mapping[str, Any]) -> None:
        fresh, cure = self.state, "Give the `state` of a stream of this run, or start anew without one."
        arrays = {}
        for name, like in fresh.items():
            try:
                arrays[name] = np.array(state[name], like.dtype)
            except (KeyError, IndexError, TypeError, ValueError):
                raise UserError(f"The state lacks the numbers of {name}. {cure}") from None
            if arrays[name].shape != like.shape or not np.isfinite(arrays[name]).all():
                raise UserError(f"The state's {name} should be finite numbers of shape {like.shape}. {cure}")
        if arrays["weights_checksum"] != self._digest:
            raise UserError(f"The state was made with other weights, and means nothing to these. {cure}")
        lanes, laned = self._lanes, {name: array[None] for name, array in arrays.items()}
        lanes.state = lanes.scorer.model.as_state(laned)
        lanes.position, lanes.filled = laned["position"], laned["filled"]
