"""The head over a vocabulary, which is most of a language model's training step."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seqexp.backend import device
from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Weight
from seqexp.nn.head import Head, Metrics, Sums
from seqexp.nn.heads.classes import softmax
from seqexp.nn.heads.sampled_softmax import draw_words, sampled_loss
from seqexp.nn.passes import TrainingPass
from seqexp.nn.products import flat, like_window, matmul

_UNDERFLOW = 1e-30
"""A target with a lower probability is scored from the likeliest token's, which cannot underflow."""
_WIDE = 500_000
"""From so many weights on, the head is most of a single step."""


class Tokens(Head):
    """The next token. A step's loss is the cross-entropy, in nats."""

    predicts = "tokens"
    headline = "perplexity"

    @property
    def samples_words(self) -> bool:
        return not self._overrides("outputs", "sums", "training_loss")

    def layout(self) -> dict[str, Weight]:
        settings = self.settings
        zipf = settings.init_bias == "zipf" or (settings.init_bias == "auto" and settings.sampled_words)
        own = {} if settings.tied else super().layout()
        if settings.tied and self.inputs != settings.token_width:
            own["projection"] = Weight((self.inputs, settings.token_width))
        return own | {"bias": Weight((self.width,), _zipf if zipf else None)}

    def outputs(self, hidden_TBH: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        return super().outputs(*self._untied(hidden_TBH, weights))

    def in_numpy(self, weights: Mapping[str, Tensor]) -> Callable[[np.ndarray], np.ndarray] | None:
        """`outputs` for [N,H] arrays, where that pays: for one row, TensorFlow's product takes six times NumPy's."""
        if self._overrides("outputs") or self.inputs * self.width < _WIDE or device.current().is_gpu:
            return None

        def view(name: str) -> np.ndarray:
            return np.asarray(memoryview(tf.convert_to_tensor(weights[name])))

        weight_KH, bias_K = view("embedding" if self.settings.tied else "weight"), view("bias")
        projection = view("projection") if "projection" in weights else None

        def outputs(hidden_NH: np.ndarray) -> np.ndarray:
            if projection is not None:
                hidden_NH = hidden_NH @ projection
            return hidden_NH @ weight_KH.T + bias_K

        return outputs

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        """By way of `softmax`, for TensorFlow's `log_softmax` takes five times as long."""
        targets = tf.where(scored_TB, targets, 0)
        margin_TB = tf.reduce_max(outputs_TBK, -1) - tf.gather(outputs_TBK, targets, batch_dims=2)
        with tf.control_dependencies([margin_TB]):  # so that the probabilities can take the logits' place
            probabilities_TBK = tf.nn.softmax(outputs_TBK)
        chosen_TB = tf.gather(probabilities_TBK, targets, batch_dims=2)
        losses_TB = tf.where(
            chosen_TB > _UNDERFLOW,
            -tf.math.log(tf.maximum(chosen_TB, _UNDERFLOW)),
            margin_TB - tf.math.log(tf.reduce_max(probabilities_TBK, -1)),
        )
        sums = {"loss": tf.reduce_sum(tf.where(scored_TB, losses_TB, 0.0))}
        vocabulary = self.encoding.vocabulary
        if vocabulary and vocabulary.byte_lengths is not None:
            bytes_TB = tf.where(scored_TB, tf.gather(vocabulary.byte_lengths, targets), 0.0)
            sums["bytes"] = tf.reduce_sum(bytes_TB)
        return sums

    def training_loss(
        self, hidden_TBH: Tensor, targets: Tensor, scored_TB: Tensor, weights: Mapping[str, Tensor], run: TrainingPass
    ) -> tuple[Tensor, Sums]:
        if self._overrides("outputs", "sums"):  # the quick losses below stand for this class's own
            return super().training_loss(hidden_TBH, targets, scored_TB, weights, run)
        hidden_TBH, own = self._untied(hidden_TBH, weights)
        given = (own["weight"], own["bias"], hidden_TBH, targets, scored_TB, run.precision)
        words = run.settings.sampled_words
        if words and words < self.width:
            first_BK = super().outputs(hidden_TBH[:1], own)[0]
            loss = sampled_loss(draw_words(first_BK, words, run.seed_of(-1), run.lanes), *given)
        else:
            loss = _whole_loss(*given)
        return loss, {"loss": loss}

    def metrics(self, sums: Mapping[str, np.ndarray], count: int) -> Metrics:
        loss = float(sums["loss"]) / count
        metrics = {"perplexity": perplexity(loss)}
        vocabulary = self.encoding.vocabulary
        if vocabulary and vocabulary.level == "char":
            metrics["bits_per_character"] = loss / math.log(2)
        if sums.get("bytes", 0) > 0:  # NaN after an unknown token, for which the text cannot be told
            metrics["bits_per_byte"] = float(sums["loss"] / sums["bytes"]) / math.log(2)
        return metrics

    def predict(self, outputs_NK: np.ndarray) -> np.ndarray:
        return softmax(outputs_NK)

    def _overrides(self, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(Tokens, name) for name in methods)

    def _untied(self, hidden_TBH: Tensor, weights: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """The input and the weights of the last linear map."""
        if "projection" in weights:
            hidden_TBH = like_window(matmul(flat(hidden_TBH), weights["projection"]), hidden_TBH)
        return hidden_TBH, {"weight": weights["embedding" if self.settings.tied else "weight"], "bias": weights["bias"]}


def perplexity(loss: float) -> float:
    """Of a mean loss in nats. It is infinite where it would overflow."""
    return math.inf if loss > 700 else math.exp(loss)


def _zipf(drawn: np.ndarray) -> np.ndarray:
    """Logits under which a token's probability falls with its rank. A vocabulary has its commonest tokens first."""
    logits = -np.log1p(np.arange(len(drawn)))
    return logits - logits.mean()


def _whole_loss(
    weight_KH: Tensor, bias_K: Tensor, hidden_TBH: Tensor, targets_TB: Tensor, scored_TB: Tensor, precision: str
) -> Tensor:
    """Passes over the [N,K] logits as few times as it can. TensorFlow's own loss takes six times a softmax."""
    scored_N1 = tf.cast(tf.reshape(scored_TB, (-1, 1)), tf.float32)
    targets_N = tf.reshape(tf.where(scored_TB, targets_TB, 0), (-1,))
    indices_N2 = tf.stack([tf.range(tf.size(targets_N)), targets_N], axis=1)

    @tf.custom_gradient
    def loss(hidden_NH: Tensor, weight_KH: Tensor, bias_K: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        weight_KH = tf.cast(weight_KH, precision)
        logits_NK = tf.matmul(tf.cast(hidden_NH, precision), weight_KH, transpose_b=True)
        probabilities_NK = tf.nn.softmax(tf.nn.bias_add(logits_NK, tf.cast(bias_K, precision)))
        chosen_N = tf.gather_nd(probabilities_NK, indices_N2)

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            # Reading `chosen_N` first lets the update happen in place. Rows are weighted on the narrow side.
            if device.current().is_gpu:  # a deterministic scatter would take all the logits to the host and back
                d_logits_NK = probabilities_NK - tf.one_hot(targets_N, bias_K.shape[0], dtype=precision)
            else:
                d_logits_NK = tf.tensor_scatter_nd_update(probabilities_NK, indices_N2, chosen_N - 1)
            scale_N1 = upstream * scored_N1
            return (
                matmul(d_logits_NK, weight_KH, precision) * scale_N1,
                matmul(d_logits_NK, hidden_NH * scale_N1, precision, transpose_a=True),
                matmul(scale_N1, d_logits_NK, precision, transpose_a=True)[0],
            )

        # The floor keeps the reported loss finite where a probability underflows. The gradient is exact even there.
        floored_N = tf.maximum(tf.cast(chosen_N, tf.float32), np.finfo(np.float32).tiny)
        return -tf.reduce_sum(tf.math.log(floored_N) * scored_N1[:, 0]), gradient

    return loss(flat(hidden_TBH), tf.convert_to_tensor(weight_KH), tf.convert_to_tensor(bias_K))
