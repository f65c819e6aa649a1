"""A sample of targets, each with the steps that led to it and the state that the model had before those."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqexp.data.batching.strides import each_field, joined, part
from seqexp.data.carry import ages
from seqexp.data.dataset import Sequence
from seqexp.data.window import Batch
from seqexp.training.checkpoint import Arrays
from seqexp.training.scoring import Scorer

_CHUNK = 32
"""The state is kept at every so many steps, so an excerpt is at most so much longer than was asked."""


class Excerpts(NamedTuple):
    """Lanes that each end at a target, and the state before them."""

    batch: Batch
    state: Arrays
    ages: np.ndarray
    """[B]: the steps from each lane's last reset to its last step, however far before the excerpt that was."""


def sample(scorer: Scorer, sequences: list[Sequence], count: int, steps: int, seed: int) -> Iterator[Excerpts]:
    """Up to `count` targets, drawn evenly, one at a time. Each has its last `steps` steps, or as many as there are."""
    total = sum(int(batch.window.scored.sum()) for batch in scorer.batches(sequences))
    chosen = np.sort(np.random.default_rng(seed).choice(total, min(count, total), replace=False))
    recent: deque[Excerpts] = deque()
    state = None
    age_TB = np.zeros((1, 1), int)
    for chunk in _chunks(scorer, sequences):
        if not len(chosen):
            return
        state = scorer.state_before(chunk, state)
        lanes = chunk.window.carried_lanes(age_TB.shape[1]).tolist()
        if len(lanes) != age_TB.shape[1]:
            recent = deque(_in_lanes(kept, lanes) for kept in recent)
        age_TB = ages(chunk.window.valid, chunk.resets, age_TB[-1, lanes])
        recent.append(Excerpts(chunk, {name: values.numpy() for name, values in state.items()}, age_TB[-1]))
        while sum(len(kept.batch.resets) for kept in list(recent)[1:-1]) >= steps:
            recent.popleft()
        targets = np.argwhere(chunk.window.scored)
        here = targets[chosen[chosen < len(targets)]]
        chosen = chosen[chosen >= len(targets)] - len(targets)
        if len(here):
            window = joined(*(kept.batch.window for kept in recent))
            resets = np.concatenate([kept.batch.resets for kept in recent])
        for step, lane in here.tolist():
            span = np.s_[: len(resets) - len(chunk.resets) + step + 1, [lane]]
            before = {name: values[[lane]] for name, values in recent[0].state.items()}
            yield Excerpts(Batch(part(window, span), resets[span]), before, age_TB[step, [lane]])
        state = scorer.unroll(chunk, state, gates=False).state


def stack(excerpts: list[Excerpts], lanes: int, window_length: int) -> Excerpts:
    """As one batch of so many `lanes`, with padding in front: whole windows, and then a step with every target."""
    length = max(len(excerpt.batch.resets) for excerpt in excerpts)
    length += (1 - length) % window_length

    def aligned(*arrays: np.ndarray) -> np.ndarray:
        whole = np.zeros((length, lanes, *arrays[0].shape[2:]), arrays[0].dtype)
        for lane, array in enumerate(arrays):
            whole[-len(array) :, lane] = array[:, 0]
        return whole

    window = each_field(lambda _, *arrays: aligned(*arrays), *(excerpt.batch.window for excerpt in excerpts))
    states = [excerpt.state for excerpt in excerpts] + [excerpts[0].state] * (lanes - len(excerpts))
    state = {name: np.concatenate([lane_state[name] for lane_state in states]) for name in states[0]}
    age_B = aligned(*(excerpt.ages[None] for excerpt in excerpts))[-1]
    return Excerpts(Batch(window, aligned(*(excerpt.batch.resets for excerpt in excerpts))), state, age_B)


def _in_lanes(excerpts: Excerpts, lanes: list[int]) -> Excerpts:
    window, resets = excerpts.batch
    state = {name: values[lanes] for name, values in excerpts.state.items()}
    return Excerpts(Batch(part(window, np.s_[:, lanes]), resets[:, lanes]), state, excerpts.ages[lanes])


def _chunks(scorer: Scorer, sequences: list[Sequence]) -> Iterator[Batch]:
    for window, resets in scorer.batches(sequences):
        for start in range(0, len(resets), _CHUNK):
            yield Batch(part(window, slice(start, start + _CHUNK)), resets[start : start + _CHUNK])
