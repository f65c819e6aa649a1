"""The heads for numbers and for classes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqexp.base.plain_text import metric_names
from seqexp.nn.head import Head, Metrics, Sums
from seqexp.nn.products import flat
from seqexp.nn.runtime import Tensor, tf


class Point(Head):
    """One number for each target. A step's loss is the mean squared error over the targets that it has."""

    headline = "rmse"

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

    def metrics(self, sums: Mapping[str, np.ndarray], count: int) -> Metrics:
        """In the data's units: over everything, for each column of several, and for each lead of several."""
        encoding = self.encoding
        assert encoding.target_scale
        deviation, columns = encoding.target_scale.deviation, len(encoding.targets)
        squared, absolute, present = (np.reshape(sums[n], (-1, columns)) for n in ("squared", "absolute", "present"))
        parts: dict[str, Any] = {"": np.s_[:]}
        if columns > 1:
            parts |= {f"/{name}": np.s_[:, index] for index, name in enumerate(metric_names(encoding.targets))}
        if encoding.horizon > 1:
            parts |= {f"_lead/{lead + 1}": lead for lead in range(encoding.horizon)}
        errors = {}
        for suffix, part in parts.items():
            if count := present[part].sum():
                errors[f"rmse{suffix}"] = math.sqrt((squared * deviation**2)[part].sum() / count)
                errors[f"mae{suffix}"] = float((absolute * deviation)[part].sum() / count)
        return errors


class Classes(Head):
    """One of several classes. A step's loss is the cross-entropy, in nats."""

    headline = "accuracy"
    higher_is_better = ("accuracy",)

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        right_TB = scored_TB & (tf.argmax(outputs_TBK, -1, tf.int32) == targets)
        loss = cross_entropy(outputs_TBK, targets, scored_TB)
        return {"loss": loss, "correct": tf.reduce_sum(tf.cast(right_TB, tf.float32))}

    def metrics(self, sums: Mapping[str, np.ndarray], count: int) -> Metrics:
        return {"accuracy": float(sums["correct"]) / count}

    def predict(self, outputs_NK: np.ndarray) -> np.ndarray:
        return softmax(outputs_NK)


def cross_entropy(logits_TBK: Tensor, targets_TB: Tensor, scored_TB: Tensor) -> Tensor:
    """In nats, summed over the scored steps."""
    chosen_TB = tf.gather(tf.nn.log_softmax(logits_TBK), tf.where(scored_TB, targets_TB, 0), batch_dims=2)
    return -tf.reduce_sum(tf.where(scored_TB, chosen_TB, 0.0))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities, along the last axis."""
    chances = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return chances / chances.sum(axis=-1, keepdims=True)
