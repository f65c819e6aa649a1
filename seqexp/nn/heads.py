"""Heads turn the last layer's outputs into predictions, and score them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqexp.nn.products import flat, like_window, matmul
from seqexp.nn.runtime import Tensor, tf

Sums = dict[str, Tensor]
"""Sums over a window's scored steps. `loss` is always one of them."""


@dataclass(frozen=True)
class Head(ABC):
    weight_KH: Tensor
    bias_K: Tensor

    def outputs(self, hidden_TBH: Tensor) -> Tensor:
        """[T,B,K] logits, or standardised numbers."""
        return like_window(tf.matmul(flat(hidden_TBH), self.weight_KH, transpose_b=True) + self.bias_K, hidden_TBH)

    @abstractmethod
    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums: ...

    def training_sums(self, hidden_TBH: Tensor, targets: Tensor, scored_TB: Tensor, precision: Any) -> Sums:
        return self.sums(self.outputs(hidden_TBH), targets, scored_TB)


class Numbers(Head):
    """A step's loss is the mean squared error over the targets that it has."""

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        present_TBK = scored_TB[..., None] & ~tf.math.is_nan(targets)
        errors_NK = flat(tf.where(present_TBK, outputs_TBK - tf.where(present_TBK, targets, 0.0), 0.0))
        present_NK, squares_NK = flat(tf.cast(present_TBK, tf.float32)), tf.square(errors_NK)
        return {
            "loss": tf.reduce_sum(tf.reduce_sum(squares_NK, 1) / tf.maximum(tf.reduce_sum(present_NK, 1), 1.0)),
            "squared": tf.reduce_sum(squares_NK, 0),
            "absolute": tf.reduce_sum(tf.abs(errors_NK), 0),
            "present": tf.reduce_sum(present_NK, 0),
        }


class Classes(Head):
    """A step's loss is the cross-entropy, in nats."""

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        right_TB = scored_TB & (tf.argmax(outputs_TBK, -1, tf.int32) == targets)
        loss = _cross_entropy(outputs_TBK, targets, scored_TB)
        return {"loss": loss, "correct": tf.reduce_sum(tf.cast(right_TB, tf.float32))}


class Tokens(Head):
    """Cross-entropy over a vocabulary, where the head is most of a training step's work."""

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        return {"loss": _cross_entropy(outputs_TBK, targets, scored_TB)}

    def training_sums(self, hidden_TBH: Tensor, targets: Tensor, scored_TB: Tensor, precision: Any) -> Sums:
        """Passes over the [N,K] logits as few times as it can. TensorFlow's own loss takes six times a softmax."""
        scored_N1 = tf.cast(tf.reshape(scored_TB, (-1, 1)), tf.float32)
        targets_N = tf.reshape(tf.where(scored_TB, targets, 0), (-1,))
        cells_N2 = tf.stack([tf.range(tf.size(targets_N)), targets_N], axis=1)

        @tf.custom_gradient
        def loss(hidden_NH: Tensor, weight_KH: Tensor, bias_K: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
            weight_KH = tf.cast(weight_KH, precision)
            logits_NK = tf.matmul(tf.cast(hidden_NH, precision), weight_KH, transpose_b=True)
            chances_NK = tf.nn.softmax(tf.nn.bias_add(logits_NK, tf.cast(bias_K, precision)))
            chosen_N = tf.gather_nd(chances_NK, cells_N2)

            def gradient(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
                # Reading `chosen_N` first lets the update happen in place. Rows are weighted on the narrow side.
                d_logits_NK = tf.tensor_scatter_nd_update(chances_NK, cells_N2, chosen_N - 1)
                share_N1 = upstream * scored_N1
                return (
                    matmul(d_logits_NK, weight_KH, precision) * share_N1,
                    matmul(d_logits_NK, hidden_NH * share_N1, precision, transpose_a=True),
                    matmul(share_N1, d_logits_NK, precision, transpose_a=True)[0],
                )

            # The floor keeps the reported loss finite where a chance underflows. The gradient is exact even there.
            floored_N = tf.maximum(tf.cast(chosen_N, tf.float32), np.finfo(np.float32).tiny)
            return -tf.reduce_sum(tf.math.log(floored_N) * scored_N1[:, 0]), gradient

        read = tf.convert_to_tensor
        return {"loss": loss(flat(hidden_TBH), read(self.weight_KH), read(self.bias_K))}


def _cross_entropy(logits_TBK: Tensor, targets_TB: Tensor, scored_TB: Tensor) -> Tensor:
    chosen_TB = tf.gather(tf.nn.log_softmax(logits_TBK), tf.where(scored_TB, targets_TB, 0), batch_dims=2)
    return -tf.reduce_sum(tf.where(scored_TB, chosen_TB, 0.0))
