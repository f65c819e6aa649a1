"""What a language model's table of predictions computes in TensorFlow."""

from __future__ import annotations

import numpy as np

from seqexp.backend.runtime import Tensor, tf


def log_probabilities(logits_TBK: Tensor, tokens_TB: np.ndarray | None) -> np.ndarray:
    """[T,B]: the log probability of each step's token."""
    return tf.gather(tf.nn.log_softmax(logits_TBK), tokens_TB, batch_dims=2).numpy()
