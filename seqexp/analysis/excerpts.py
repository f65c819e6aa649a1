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

_PIECE = 32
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
    state, age_TB = None, np.zeros((1, 1), int)
    for piece in _pieces(scorer, sequences):
        if not len(chosen):
            return
        state = state or scorer.model.initial_state(piece.resets.shape[1])
        age_TB = ages(piece.window.valid, piece.resets, age_TB[-1])
        recent.append(Excerpts(piece, {name: values.numpy() for name, values in state.items()}, age_TB[-1]))
        while sum(len(one.batch.resets) for one in list(recent)[1:-1]) >= steps:
            recent.popleft()
        places = np.argwhere(piece.window.scored)
        here, chosen = places[chosen[chosen < len(places)]], chosen[chosen >= len(places)] - len(places)
        if len(here):
            window = joined(*(one.batch.window for one in recent))
            resets = np.concatenate([one.batch.resets for one in recent])
        for step, lane in here.tolist():
            own = np.s_[: len(resets) - len(piece.resets) + step + 1, [lane]]
            before = {name: values[[lane]] for name, values in recent[0].state.items()}
            yield Excerpts(Batch(part(window, own), resets[own]), before, age_TB[step, [lane]])
        state = scorer.unroll(piece, state).state


def side_by_side(excerpts: list[Excerpts], lanes: int) -> Excerpts:
    """As one batch of so many `lanes`, with padding in front, so that every target is at its last step."""
    length = max(len(one.batch.resets) for one in excerpts)

    def aligned(*arrays: np.ndarray) -> np.ndarray:
        whole = np.zeros((length, lanes, *arrays[0].shape[2:]), arrays[0].dtype)
        for lane, array in enumerate(arrays):
            whole[-len(array) :, lane] = array[:, 0]
        return whole

    window = each_field(lambda _, *arrays: aligned(*arrays), *(one.batch.window for one in excerpts))
    states = [one.state for one in excerpts] + [excerpts[0].state] * (lanes - len(excerpts))
    state = {name: np.concatenate([one[name] for one in states]) for name in states[0]}
    age_B = aligned(*(one.ages[None] for one in excerpts))[-1]
    return Excerpts(Batch(window, aligned(*(one.batch.resets for one in excerpts))), state, age_B)


def _pieces(scorer: Scorer, sequences: list[Sequence]) -> Iterator[Batch]:
    for window, resets in scorer.batches(sequences):
        for at in range(0, len(resets), _PIECE):
            yield Batch(part(window, slice(at, at + _PIECE)), resets[at : at + _PIECE])
