"""What a forecaster keeps of a series' whole past, beside its context: the known inputs' levels, and the extremes.

Each is a few numbers, which are [T,B,N] after every step of a window, and all 0 at a series' start. As in `look_back`,
padding leaves them as they are, and a `fresh` step empties them first.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.passes import ModelState
from seqexp.tasks.forecast.history import PREFIX

OPEN = float(np.finfo(np.float32).max)
"""Stands for infinity, which no state may hold."""
_LONGEST_WINDOW = 2**24
"""Of an export, whose length is open."""


class Levels(NamedTuple):
    """Of each known input, from its values above 0."""

    known_count: Tensor
    known_first: Tensor
    """The logarithm of the first."""
    known_level: Tensor
    """The mean logarithm, in which old values fade."""


class Extremes(NamedTuple):
    """Of each target, as it was given."""

    begun: Tensor
    """1 once there has been a value."""
    latest: Tensor
    highest: Tensor
    rises: Tensor
    falls: Tensor
    ties: Tensor
    """The steps that equalled the one before."""
    arrivals: Tensor
    """The steps that reached `highest` from below."""
    stays: Tensor
    """The steps that were at `highest`, as the one before was."""


def empty(kind: type[Levels | Extremes], lanes: int, width: int) -> ModelState:
    """The state before a series' first step."""
    return {PREFIX + name: tf.zeros((lanes, width)) for name in kind._fields}


def last_state(steps: Levels | Extremes) -> ModelState:
    """The state after a window."""
    return {PREFIX + name: part[-1] for name, part in steps._asdict().items()}


def levels_of(values_TBN: Tensor, valid_TB: Tensor, fresh_TB: Tensor, state: ModelState, span: int) -> Levels:
    """A level is of about `span` values."""
    before = Levels(*(tf.stop_gradient(state[PREFIX + name]) for name in Levels._fields))
    counts_TBN = valid_TB[..., None] & (values_TBN > 0)
    logs_TBN = tf.math.log(tf.where(counts_TBN, tf.stop_gradient(values_TBN), 1.0))
    kept_TBN = _number(~(fresh_TB & valid_TB))[..., None] * tf.ones_like(logs_TBN)
    count_TBN = _accumulated(before.known_count, kept_TBN, _number(counts_TBN))[1:]
    first_TBN = _number(counts_TBN & (count_TBN == 1))
    weight_TBN = _number(counts_TBN) / tf.clip_by_value(count_TBN, 1, span)
    weights_TBNP = tf.stack([first_TBN, weight_TBN], -1)
    means_TBNP = _accumulated(
        tf.stack(before[1:], -1), kept_TBN[..., None] * (1 - weights_TBNP), weights_TBNP * logs_TBN[..., None]
    )
    return Levels(count_TBN, *tf.unstack(means_TBNP[1:], axis=-1))


def extremes_of(values_TBK: Tensor, valid_TB: Tensor, fresh_TB: Tensor, state: ModelState) -> Extremes:
    """A missing value changes nothing."""
    before = Extremes(*(tf.stop_gradient(state[PREFIX + name]) for name in Extremes._fields))
    present_TBK = valid_TB[..., None] & ~tf.math.is_nan(values_TBK)
    values_TBK = tf.where(present_TBK, tf.stop_gradient(values_TBK), 0.0)
    kept_TBK = _number(~(fresh_TB & valid_TB))[..., None] * tf.ones_like(values_TBK)
    # These two begin with the state, so [:-1] is what each step found, and [1:] what it left.
    latest = _accumulated(before.latest, kept_TBK * _number(~present_TBK), values_TBK)
    top_BK = tf.where(before.begun > 0, before.highest, -OPEN)
    highest = _accumulated(top_BK, kept_TBK, tf.where(present_TBK, values_TBK, -OPEN), maximum=True)
    follows_TBK = present_TBK & (kept_TBK > 0) & (highest[:-1] > -OPEN)
    rose_TBK, fell_TBK = follows_TBK & (values_TBK > latest[:-1]), follows_TBK & (values_TBK < latest[:-1])
    tied_TBK = follows_TBK & ~rose_TBK & ~fell_TBK
    at_top_TBK = follows_TBK & (values_TBK >= highest[:-1])
    same_top_TBK = kept_TBK * _number(highest[1:] == highest[:-1])
    counts_TBKP = _accumulated(
        tf.stack(before[3:], -1),
        tf.stack([kept_TBK, kept_TBK, kept_TBK, same_top_TBK, same_top_TBK], -1),
        _number(tf.stack([rose_TBK, fell_TBK, tied_TBK, at_top_TBK & rose_TBK, at_top_TBK & tied_TBK], -1)),
    )
    begun_TBK = highest[1:] > -OPEN
    counts = tf.unstack(counts_TBKP[1:], axis=-1)
    return Extremes(_number(begun_TBK), latest[1:], tf.where(begun_TBK, highest[1:], 0.0), *counts)


def _accumulated(before: Tensor, kept: Tensor, terms: Tensor, maximum: bool = False) -> Tensor:
    """[1+T,...]: `before`, and then `total = kept * total + term` at each step, or the `maximum` of what is kept.

    A parallel scan: each round doubles the steps that a total covers. A loop would not run in a stream's executor.
    """
    totals, kept = tf.concat([before[None], terms], 0), tf.concat([tf.zeros_like(kept[:1]), kept], 0)
    steps = tf.range(tf.shape(totals)[0])
    for power in range((terms.shape[0] or _LONGEST_WINDOW).bit_length()):
        back = tf.maximum(steps - 2**power, 0)
        earlier = tf.gather(totals, back)
        totals = tf.where(kept > 0, tf.maximum(totals, earlier), totals) if maximum else totals + kept * earlier
        kept *= tf.gather(kept, back)
    return totals


def _number(marks: Tensor) -> Tensor:
    return tf.cast(marks, tf.float32)
