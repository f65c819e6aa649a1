"""Train a head over a vocabulary against a sample of its words (Jean et al., 2015).

Each step must tell its target from the sampled words. Every logit, the target's too, is lowered by the log of its
word's probability of being sampled. The best model for this loss is then the best one for the whole softmax.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.passes import Lanes
from seqexp.nn.products import flat, matmul

UNIFORM_FRACTION = 0.1
FLATTENING = 0.75
"""Both give the words that the model does not expect a fair chance of being sampled."""


class Sample(NamedTuple):
    """The words that one step trains against."""

    words_S: Tensor
    inclusion_K: Tensor
    """Each word's probability of being in the sample."""


def draw_words(logits_BK: Tensor, words: int, seed: Tensor, lanes: Lanes | None = None) -> Sample:
    """Priority sampling (Duffield, Lund and Thorup, 2007), which favours what the model expects at the first step.

    A fixed distribution would not do: a word that an update made too likely would stay so until it was next drawn.
    """
    expected_K = (lanes or Lanes()).mean(tf.nn.softmax(logits_BK))
    weights_K = tf.stop_gradient(expected_K + UNIFORM_FRACTION / expected_K.shape[0]) ** FLATTENING
    priorities, drawn = tf.math.top_k(weights_K / (1 - tf.random.stateless_uniform(weights_K.shape, seed)), words + 1)
    return Sample(drawn[:-1], tf.minimum(weights_K / priorities[-1], 1.0))


def sampled_loss(
    sample: Sample,
    weight_KH: Tensor,
    bias_K: Tensor,
    hidden_TBH: Tensor,
    targets_TB: Tensor,
    scored_TB: Tensor,
    precision: str,
) -> Tensor:
    """A loss with the sampled loss's gradient. Its value estimates the whole softmax's, so that curves compare."""
    hidden_NH = flat(hidden_TBH)
    scored_N = tf.reshape(scored_TB, (-1,))
    targets_N = tf.reshape(tf.where(scored_TB, targets_TB, 0), (-1,))
    words = tf.concat([sample.words_S, targets_N], 0)
    sizes = [sample.words_S.shape[0], targets_N.shape[0]]
    weight_SH, weight_NH = tf.split(tf.gather(weight_KH, words), sizes)
    bias_S, bias_N = tf.split(tf.gather(bias_K - tf.math.log(sample.inclusion_K), words), sizes)
    own_N = tf.reduce_sum(hidden_NH * weight_NH, 1) + bias_N
    excess_N = _log_sum_exp(hidden_NH, weight_SH, bias_S, precision) - own_N
    drawn_K = tf.math.unsorted_segment_sum(tf.ones(sizes[0]), sample.words_S, sample.inclusion_K.shape[0]) > 0
    loss_N = tf.where(tf.gather(drawn_K, targets_N), excess_N, tf.nn.softplus(excess_N))
    # The sampled words stand for all the others, but the target only for itself.
    inclusion_N = tf.gather(sample.inclusion_K, targets_N)
    rest_N = tf.math.log1p((inclusion_N - 1) * tf.exp(-tf.maximum(loss_N, 0.0))) - tf.math.log(inclusion_N)
    return tf.reduce_sum(tf.where(scored_N, loss_N + tf.stop_gradient(rest_N), 0.0))


def _log_sum_exp(hidden_NH: Tensor, weight_SH: Tensor, bias_S: Tensor, precision: str) -> Tensor:
    """Of each row of logits, by way of the softmax, which is quick and is also the gradient."""

    @tf.custom_gradient
    def total(hidden_NH: Tensor, weight_SH: Tensor, bias_S: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        logits_NS = tf.nn.bias_add(matmul(hidden_NH, weight_SH, precision, transpose_b=True), bias_S)
        probabilities_NS = tf.nn.softmax(logits_NS)

        def gradient(upstream_N: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return (
                matmul(probabilities_NS, weight_SH, precision) * upstream_N[:, None],
                matmul(probabilities_NS, hidden_NH * upstream_N[:, None], precision, transpose_a=True),
                tf.matmul(upstream_N[None], probabilities_NS)[0],
            )

        return tf.reduce_max(logits_NS, 1) - tf.math.log(tf.reduce_max(probabilities_NS, 1)), gradient

    return total(hidden_NH, weight_SH, bias_S)
