"""Feed a model its steps as they come. The outputs are those that the whole sequence would give."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.data.batching import lockstep
from seqexp.data.carry import Setting
from seqexp.data.encoding import Encoding
from seqexp.data.feed import Batch
from seqexp.data.memory import is_frame
from seqexp.data.readers import Steps
from seqexp.data.vocabulary import tokenize
from seqexp.errors import UserError
from seqexp.inference.inputs import Inputs
from seqexp.training.checkpoint import Arrays

if TYPE_CHECKING:
    from seqexp.training.scoring import Scorer

_WINDOWS = (1, 16, 256)
"""Few lengths, so few compilations."""


def predictions_of(outputs: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The head's outputs as numbers in the data's units, or as probabilities."""
    if encoding.target_scale:
        return encoding.decode(outputs)
    chances = np.exp(outputs - outputs.max(axis=-1, keepdims=True))
    return chances / chances.sum(axis=-1, keepdims=True)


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
            yield self.scorer.model.head.outputs(unrolled.hidden).numpy(), counts

    def last_outputs(self, chunks: list[np.ndarray]) -> np.ndarray:
        """[chunks, K]: advance, and keep only the outputs of each chunk's last step."""
        last = np.zeros((len(self.position), self.encoding.outputs), np.float32)
        for outputs_TBK, counts in self.advance(chunks):
            moved = np.flatnonzero(counts)
            last[moved] = outputs_TBK[counts[moved] - 1, moved]
        return last[: len(chunks)]


class Stream:
    """One sequence, fed in chunks."""

    def __init__(self, scorer: Scorer, inputs: Inputs, state: Mapping[str, Any] | None = None) -> None:
        self._lanes, self._inputs, self._encoding = Lanes(scorer, 1), inputs, scorer.model.encoding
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
        """[t,F] numbers, a DataFrame's rows or a string → [t,K]. A text's first feed has a row more, for its start."""
        steps = self._tokens(chunk) if self._encoding.vocabulary else self._numbers(chunk)
        rows = [np.zeros((0, self._encoding.outputs), np.float32)]
        if len(steps):
            rows += [outputs_TBK[: counts[0], 0] for outputs_TBK, counts in self._lanes.advance([steps])]
        return predictions_of(np.concatenate(rows), self._encoding)

    def _tokens(self, chunk: Any) -> np.ndarray:
        vocabulary = self._encoding.vocabulary
        assert vocabulary
        if isinstance(chunk, str):
            chunk = tokenize(chunk, vocabulary.level)
        if not isinstance(chunk, list | tuple) or not all(isinstance(token, str) for token in chunk):
            raise UserError("This run reads text. Feed it a string, or a list of tokens.")
        start = [] if self._lanes.position[0] else [vocabulary.end_of_sentence]
        return np.array([*start, *vocabulary.encode(list(chunk))], np.int32)

    def _numbers(self, chunk: Any) -> np.ndarray:
        if getattr(chunk, "shape", ())[:1] == (0,) or (isinstance(chunk, list | tuple) and not chunk):
            return np.zeros(0)
        if is_frame(chunk):
            sequences = self._inputs.read(chunk)
        else:
            flat = np.ndim(np.array(chunk, object) if isinstance(chunk, list | tuple) else chunk) == 1
            sequences = self._inputs.arrays([[chunk]] if flat and len(self._encoding.features) > 1 else [chunk])
        if len(sequences) > 1:
            raise UserError(
                f"This chunk holds {len(sequences)} sequences, and a stream follows one. Give each its own."
            )
        return sequences[0].values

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
        lanes.state, lanes.position, lanes.filled = (
            lanes.scorer.model.as_state(laned),
            laned["position"],
            laned["filled"],
        )
