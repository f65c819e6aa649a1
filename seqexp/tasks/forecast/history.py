"""A series' recent values, as a state: what each step of a window can look back on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.passes import ModelState

PREFIX = "history/"
"""Begins the names of its state. That is data and not memory: only a series' start empties it, and no carry policy."""


class Recent(NamedTuple):
    """What is known of K series at each step, that step's own value included."""

    line: Tensor
    """The values of all series, one series after another."""
    places_TBK: Tensor
    """Where each step's context begins in the line."""
    begins_TBK: Tensor
    """Where its series does. Whatever lies before that belongs to another."""
    last_TBK: Tensor
    """The latest value that was not missing, however long ago, and NaN before the first."""
    was_negative_TBK: Tensor

    def contexts(self, size: int, steps: slice | int = slice(None)) -> Tensor:
        """[T,B,K,C]: the last `size` values at these steps, the oldest first, and NaN where one is missing."""
        places = self.places_TBK[steps][..., None] + tf.range(size)
        return tf.where(places >= self.begins_TBK[steps][..., None], tf.gather(self.line, places), np.nan)


def empty_history(lanes: int, series: int, context: int) -> ModelState:
    """The state before a series' first step. A value that is not `present` is 0, so that every number is finite."""
    widths = {"values": context, "present": context, "last": 1, "seen": 1, "negative": 1}
    return {PREFIX + name: tf.zeros((lanes, series * width)) for name, width in widths.items()}


def look_back(
    values_TBK: Tensor, negative_TBK: Tensor, valid_TB: Tensor, fresh_TB: Tensor, state: ModelState
) -> tuple[Recent, ModelState]:
    """What each step knows, and the state after the window. Padding leaves it as it is, and `fresh` empties it."""
    count = values_TBK.shape[-1]
    context = state[f"{PREFIX}values"].shape[1] // count

    def rows(marks_TB: Tensor) -> Tensor:  # from here on each lane's series is a row: N = B·K
        return tf.repeat(tf.transpose(marks_TB), count, axis=0)

    def before(name: str, width: int = 1) -> Tensor:
        return tf.reshape(state[PREFIX + name], (-1, width))

    def by_step(values_NT: Tensor) -> Tensor:
        return tf.reshape(tf.transpose(values_NT), tf.shape(values_TBK))

    flat_shape = (tf.shape(values_TBK)[0], -1)
    values_NT, negative_NT = (tf.transpose(tf.reshape(one, flat_shape)) for one in (values_TBK, negative_TBK))
    valid_NT, fresh_NT = rows(valid_TB), rows(fresh_TB & valid_TB)
    present_NT = valid_NT & ~tf.math.is_nan(values_NT)
    last_NT = _latest(values_NT, present_NT | fresh_NT, tf.where(before("seen") > 0, before("last"), np.nan))
    negative_NT = _latest(negative_NT, (present_NT & negative_NT) | fresh_NT, before("negative") > 0)

    # Each row of the line is the old context and then the real steps. A step's context ends at its own place there.
    old_NC = tf.where(before("present", context) > 0, before("values", context), np.nan)
    line_NL = tf.concat([old_NC, _marked_first(values_NT, valid_NT)], 1)
    taken_NT = tf.cumsum(tf.cast(valid_NT, tf.int32), 1)
    begins_NT = _latest(taken_NT + (context - 1), fresh_NT, tf.zeros_like(taken_NT[:, :1]))
    offsets_N1 = tf.range(tf.shape(line_NL)[0])[:, None] * tf.shape(line_NL)[1]
    by_rows = taken_NT + offsets_N1, begins_NT + offsets_N1, last_NT, negative_NT
    recent = Recent(tf.reshape(line_NL, (-1,)), *map(by_step, by_rows))
    ends = {"values": recent.contexts(context, -1), "last": recent.last_TBK[-1]}
    after = {name: tf.where(tf.math.is_nan(end), 0.0, end) for name, end in ends.items()}
    after |= {"present": ~tf.math.is_nan(ends["values"]), "seen": ~tf.math.is_nan(ends["last"])}
    after["negative"] = recent.was_negative_TBK[-1]
    return recent, {
        PREFIX + name: tf.reshape(tf.cast(part, tf.float32), tf.shape(state[PREFIX + name]))
        for name, part in after.items()
    }


def _marked_first(values_NT: Tensor, marks_NT: Tensor) -> Tensor:
    """Each row with its marked steps at the front, in their order. What follows them means nothing."""
    steps, counts_NT = tf.shape(marks_NT)[1], tf.cumsum(tf.cast(marks_NT, tf.int32), 1)
    places_NT = tf.searchsorted(counts_NT, tf.zeros_like(counts_NT) + tf.range(steps), "right")
    return tf.gather(values_NT, tf.minimum(places_NT, steps - 1), batch_dims=1)


def _latest(values_NT: Tensor, marks_NT: Tensor, before_N1: Tensor) -> Tensor:
    """At each step, the value of the latest marked one so far."""
    marked_NT = tf.concat([before_N1, _marked_first(values_NT, marks_NT)], 1)
    return tf.gather(marked_NT, tf.cumsum(tf.cast(marks_NT, tf.int32), 1), batch_dims=1)
