"""How a classifier or a tagger reads a token: by its id, and by its spelling."""

from __future__ import annotations

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.data.spelling import BUCKETS, FEATURES
from seqexp.nn.cell import Weight
from seqexp.nn.inputs import Inputs
from seqexp.nn.passes import Pass

GAIN = "vector_gain"
"""The weight by which `model.vectors` are multiplied, for each source of them has a scale of its own."""


class SpelledInputs(Inputs):
    """A token's embedding, plus one for each feature of its spelling.

    Those start at zero. So a feature that training never saw adds nothing, and at first a language model's layers
    get the very vectors that they know.
    """

    @property
    def width(self) -> int:
        return self.settings.token_width

    def weights(self) -> dict[str, Weight]:
        assert self.encoding.vocabulary
        # One label says little about each of a text's words. Vectors that start large move slowly, and overfit less.
        scale = self.settings.init_scale or (1.0 if self.encoding.last_only else None)
        weights = {
            "embedding": Weight((len(self.encoding.vocabulary), self.width), scale=scale),
            "spelling": Weight((BUCKETS, self.width), np.zeros_like),
        }
        return weights | {GAIN: Weight((self.width,), np.ones_like)} if self.settings.vectors else weights

    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        assert self.encoding.vocabulary
        limits = [len(self.encoding.vocabulary)] + [BUCKETS] * len(FEATURES)
        return rng.integers(limits, size=(*shape, len(limits)), dtype=np.int64)

    def __call__(self, run: Pass) -> Tensor:
        ids_TBN = run.masked(run.steps.inputs)
        tokens_TBH = run.lookup("embedding", ids_TBN[..., 0])
        if self.settings.vectors:
            tokens_TBH *= run.weights[GAIN]
        return tokens_TBH + tf.reduce_sum(run.lookup("spelling", ids_TBN[..., 1:]), 2)
