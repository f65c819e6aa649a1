"""The chunked form of the recurrence that linear attention, Mamba-2 and the delta rule share.

Shapes: T steps, B lanes, N heads, K numbers in a key, V in a value, and C steps in a chunk.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.compiled import saved

CHUNK = 32
"""In steps. On a CPU, a training step of Gated DeltaNet takes about 4% longer with 16, and 12% longer with 64."""
_FORGET = -1e4
"""A log decay whose exp is exactly 0. Unlike -inf, it can be multiplied by a mask."""


def linear_recurrence(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    log_decay: Tensor,
    state: Tensor,
    valid: Tensor,
    resets: Tensor,
    *,
    rate: Tensor | None = None,
    chunk: int = CHUNK,
) -> tuple[Tensor, Tensor]:
    """Run a matrix state S over a window, by matrix products within chunks of steps. For each lane, head and step:

        S = exp(log_decay) * S
        S = S + outer(key, value)                       without `rate`
        S = S + outer(key, rate * (value - key @ S))    with it: the delta rule
        output = query @ S

    It computes in float32, whatever it is given. T must be known, and need not be a multiple of `chunk`. The loop over
    the chunks is unrolled: seqexp gives a cell's `window` a few chunks at a time.

    Args:
        query: [T,B,N,K], or [T,B,1,K] if the heads share it.
        key: Like `query`. The delta rule is stable while rate * |key|² is at most 2.
        value: [T,B,N,V].
        log_decay: At most 0, and -inf forgets all. [T,B,N] for each head, or [T,B,N,K] for each row of S.
        state: [B,N,K,V], before the window.
        valid: [T,B]. Where it is false, S is held and that step's numbers are not read.
        resets: [T,B]. Where it is true, S is set to zero before the step.
        rate: [T,B,N], the delta rule's learning rate.
        chunk: The steps in a chunk. It changes only the speed and the rounding.

    Returns:
        The outputs [T,B,N,V], which are zero on padding, and the state after the window.
    """
    steps = value.shape[0]
    sizes = [min(chunk, steps - start) for start in range(0, steps, chunk)]

    def masked(values_TBNX: Tensor) -> Tensor:
        return tf.where(valid[:, :, None, None], tf.cast(values_TBNX, tf.float32), 0.0)

    def chunks(values_TBNX: Tensor) -> list[Tensor]:
        return [tf.transpose(part, (1, 2, 0, 3)) for part in tf.split(values_TBNX, sizes)]

    log_decay = masked(log_decay if len(log_decay.shape) == 4 else log_decay[..., None])
    log_decay = tf.where(resets[:, :, None, None], _FORGET, tf.maximum(log_decay, _FORGET))
    rates = [None] * len(sizes) if rate is None else chunks(masked(rate[..., None]))
    state = tf.cast(state, tf.float32)
    outputs = []
    for parts in zip(*map(chunks, (masked(query), masked(key), masked(value), log_decay)), rates, strict=True):
        output_BNCV, state = _chunk(state, *parts)
        outputs.append(tf.transpose(output_BNCV, (2, 0, 1, 3)))
    return tf.concat(outputs, 0), state


def _chunk(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, rate: Tensor | None
) -> tuple[Tensor, Tensor]:
    """One chunk, whose arguments are [B,N,C,·]. Each step reads the state before the chunk, and the earlier steps."""
    row, column = np.indices((value.shape[2],) * 2)
    from_start, to_end = _decay(column <= row, log_decay), _decay(column > row, log_decay)
    by_head = log_decay.shape[-1] == 1
    scores = _scores_by_head(key, log_decay) if by_head else _scores_by_channel(key, log_decay)

    def read(queries: Tensor) -> Tensor:
        # A decay for each head is cheaper on the product than on its factor.
        return from_start * saved(queries @ state) if by_head else saved((queries * from_start) @ state)

    if rate is not None:
        # What a step writes depends on what the earlier ones wrote: a triangular system.
        overlaps = tf.where(column < row, rate * scores(key), 0.0)
        value = saved(_inverse_of_one_plus(overlaps) @ (rate * (value - read(key))))
    outputs = read(query) + saved(scores(query) @ value)
    kept = tf.exp(tf.reduce_sum(log_decay, 2))[..., None]
    key, value = (key, value * to_end) if by_head else (key * to_end, value)
    return outputs, kept * state + tf.matmul(key, value, transpose_a=True)


def _decay(spans_XC: np.ndarray, log_decay_BNCK: Tensor) -> Tensor:
    """[B,N,X,K]: the decay over the steps that each row of `spans` marks.

    Each span is summed anew. A difference of running sums would lose the small terms that follow a large one.
    """
    return tf.exp(tf.einsum("xc,bnck->bnxk", tf.constant(spans_XC, tf.float32), log_decay_BNCK))


def _scores_by_head(key: Tensor, log_decay: Tensor) -> Callable[[Tensor], Tensor]:
    """Gives [B,N,C,C]: step i's query times step j's key, decayed from j to i, and 0 where j is later."""
    lanes, heads, steps, _ = log_decay.shape
    i, j, step = np.indices((steps,) * 3)
    between = _decay(((j < step) & (step <= i)).reshape(-1, steps), log_decay)
    between = tf.reshape(between, (lanes, heads, steps, steps)) * np.tri(steps, dtype=np.float32)
    return lambda query: saved(tf.matmul(query, key, transpose_b=True)) * between


def _scores_by_channel(key: Tensor, log_decay: Tensor) -> Callable[[Tensor], Tensor]:
    """The same, where the decay must go into the factors of the product.

    Dividing keys by their decay would overflow. So the chunk is halved again and again, and the decay from a step in a
    first half to one in its second half is split at their border, into two factors of at most 1.
    """
    steps = key.shape[2]
    row, column = np.indices((steps, steps))
    levels = []
    for half in 2 ** np.arange((steps - 1).bit_length()):
        border = row // (2 * half) * (2 * half) + half
        spans = np.where(row >= border, (border <= column) & (column <= row), (row < column) & (column < border))
        across = (row >= border) & (border - half <= column) & (column < border)
        levels.append((_decay(spans, log_decay), across))

    def scores(query: Tensor) -> Tensor:
        total = tf.reduce_sum(query * key, -1, keepdims=True) * np.eye(steps, dtype=np.float32)
        for decay, across in levels:
            total += tf.where(across, tf.matmul(query * decay, key * decay, transpose_b=True), 0.0)
        return saved(total)

    return scores


def _inverse_of_one_plus(lower: Tensor) -> Tensor:
    """(I + lower)⁻¹, for strictly lower triangular matrices. Its gradient is two products, and no further solve."""

    @tf.custom_gradient
    def invert(lower: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        identity = tf.eye(lower.shape[-1], batch_shape=lower.shape[:-2])
        inverse = saved(tf.linalg.triangular_solve(identity + lower, identity))
        return inverse, lambda d: -tf.matmul(tf.matmul(inverse, d, transpose_a=True), inverse, transpose_b=True)

    return invert(lower)
