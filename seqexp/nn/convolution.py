"""The short causal convolution before a cell. Its last inputs are state, so it crosses windows as the cell does."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.products import flat

CONVOLUTION = "convolution"
"""The name of its weight, and of its part of the state."""


def past_shape(kernel_shape: tuple[int, ...]) -> tuple[int, int]:
    """What a lane keeps for a [K,C] kernel. No part of a state is empty, so a kernel of one tap keeps one step too."""
    taps, channels = kernel_shape
    return max(taps - 1, 1), channels


def convolve(
    values_TBN: Tensor, kernel_KC: Tensor, past_BPC: Tensor, valid_TB: Tensor, resets_TB: Tensor
) -> tuple[Tensor, Tensor]:
    """Convolve each of the first C channels with its own K taps, the oldest first. The other channels pass unchanged.

    A tap skips padding, and reads zeros before a reset. Returns the [T,B,N] results and the next `past`.
    """
    (taps, channels), kept = kernel_KC.shape, past_BPC.shape[1]
    inputs_TBC, others = tf.split(values_TBN, [channels, values_TBN.shape[2] - channels], axis=2)
    inputs_LBC = tf.concat([tf.transpose(past_BPC, (1, 0, 2)), inputs_TBC], 0)
    steps, lags = _Steps.of(valid_TB, resets_TB, kept), range(taps - 1, -1, -1)

    @tf.custom_gradient
    def summed(inputs_LBC: Tensor, kernel_KC: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
        def gradient(d_TBC: Tensor) -> tuple[Tensor, Tensor]:
            """Each input gathers from the steps that read it. Autodiff would scatter, which is far slower."""
            readers = [steps.neighbours(lag) - kept * tf.shape(valid_TB)[1] for lag in lags]
            return _weighted(d_TBC, readers, kernel_KC), _tap_gradients(d_TBC, tf.stack(readers, 1), inputs_LBC)

        return _weighted(inputs_LBC, [steps.neighbours(-lag)[kept:] for lag in lags], kernel_KC), gradient

    latest_PB = steps.rows(steps.position_BL[:, -1:] + tf.range(1 - kept, 1), steps.sequence_BL[:, -1:])
    after_BPC = tf.ensure_shape(_read(inputs_LBC, tf.transpose(latest_PB)), past_BPC.shape)
    return tf.concat([summed(inputs_LBC, kernel_KC), others], 2), after_BPC


class _Steps(NamedTuple):
    """Where each of L steps stands in its lane: first those of the past, and then the window's."""

    position_BL: Tensor
    """Counts the real steps, from 1."""
    sequence_BL: Tensor
    """Counts the resets."""
    real_BL: Tensor

    @classmethod
    def of(cls, valid_TB: Tensor, resets_TB: Tensor, kept: int) -> _Steps:
        real_BL = tf.pad(tf.transpose(valid_TB), [(0, 0), (kept, 0)], constant_values=True)
        resets_BL = tf.pad(tf.transpose(resets_TB), [(0, 0), (kept, 0)])
        return cls(tf.cumsum(tf.cast(real_BL, tf.int32), 1), tf.cumsum(tf.cast(resets_BL, tf.int32), 1), real_BL)

    def neighbours(self, shift: int) -> Tensor:
        """[L,B]: for each real step, the row of the one that comes `shift` real steps later."""
        return self.rows(tf.where(self.real_BL, self.position_BL + shift, 0), self.sequence_BL)

    def rows(self, position_BX: Tensor, sequence_BX: Tensor) -> Tensor:
        """[X,B]: each position's row among all L·B, or -1 where that sequence has no such step."""
        lanes = tf.shape(position_BX)[0]
        exists_BX = (position_BX > 0) & (position_BX <= self.position_BL[:, -1:])
        step_BX = tf.where(exists_BX, tf.searchsorted(self.position_BL, position_BX), 0)
        exists_BX &= tf.gather(self.sequence_BL, step_BX, batch_dims=1) == sequence_BX
        return tf.transpose(tf.where(exists_BX, step_BX * lanes + tf.range(lanes)[:, None], -1))


def _read(values_TBC: Tensor, rows: Tensor) -> Tensor:
    """These rows of the window, with zeros for a negative one."""
    return tf.where(rows[..., None] >= 0, tf.gather(flat(values_TBC), tf.maximum(rows, 0)), 0.0)


def _weighted(values_TBC: Tensor, rows: list[Tensor], kernel_KC: Tensor) -> Tensor:
    return sum(_read(values_TBC, own) * tap for own, tap in zip(rows, tf.unstack(kernel_KC), strict=True))


def _tap_gradients(d_TBC: Tensor, readers_LKB: Tensor, inputs_LBC: Tensor) -> Tensor:
    """[K,C]. A loop keeps the sums in the cache. For one reduction, XLA would write out all the products first."""

    def add(t: Tensor, sums_KBC: Tensor) -> tuple[Tensor, Tensor]:
        products_KBC = _read(d_TBC, readers_LKB[t]) * inputs_LBC[t]
        return t + 1, sums_KBC + tf.where(readers_LKB[t][..., None] >= 0, products_KBC, 0.0)

    first = 0, tf.zeros_like(_read(d_TBC, readers_LKB[0]))
    return tf.reduce_sum(tf.while_loop(lambda t, _: t < tf.shape(inputs_LBC)[0], add, first)[1], 1)
