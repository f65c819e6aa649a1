"""The short causal convolution before a cell. Its last inputs are state, so it crosses windows as the cell does."""

from __future__ import annotations

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.products import flat, like_window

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
    taps, channels = kernel_KC.shape
    kept, steps, lanes = past_BPC.shape[1], tf.shape(valid_TB)[0], tf.shape(valid_TB)[1]
    # With each lane's padding moved to its end, a tap is a shift.
    real_TB = tf.cast(valid_TB, tf.int32)
    count_B = tf.reduce_sum(real_TB, 0)
    moved_TB = tf.where(valid_TB, tf.cumsum(real_TB, exclusive=True), count_B + tf.cumsum(1 - real_TB, exclusive=True))
    moved_N = tf.reshape(moved_TB * lanes + tf.range(lanes), (-1,))
    order_N = tf.math.invert_permutation(moved_N)
    sequence_TB1 = tf.cumsum(tf.cast(resets_TB, tf.int32))[..., None]

    def after(before_PBN: Tensor, window_TBN: Tensor) -> Tensor:
        return tf.concat([before_PBN, _rows(window_TBN, order_N)], 0)

    inputs_LBC = after(tf.transpose(past_BPC, (1, 0, 2)), values_TBN[..., :channels])
    sequence_LB1 = after(tf.zeros((kept, lanes, 1), tf.int32), sequence_TB1)
    summed_TBC = inputs_LBC[kept:] * kernel_KC[-1]
    for lag in range(1, taps):
        same_TB1 = sequence_LB1[kept - lag : -lag] == sequence_LB1[kept:]
        summed_TBC += tf.where(same_TB1, inputs_LBC[kept - lag : -lag], 0.0) * kernel_KC[-1 - lag]

    last_BP = (count_B[:, None] + tf.range(kept)) * lanes + tf.range(lanes)[:, None]
    current_BP1 = tf.gather(flat(sequence_LB1), last_BP) == sequence_TB1[steps - 1][:, None]
    after_BPC = tf.ensure_shape(tf.where(current_BP1, tf.gather(flat(inputs_LBC), last_BP), 0.0), past_BPC.shape)
    return tf.concat([_rows(summed_TBC, moved_N), values_TBN[..., channels:]], -1), after_BPC


def _rows(values_TBN: Tensor, order_N: Tensor) -> Tensor:
    return like_window(tf.gather(flat(values_TBN), order_N), values_TBN)
