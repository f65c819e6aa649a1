"""The `model` keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from seqexp.base.bounds import Count, NonNegative, Positive, Share


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The model's size, its first weights and its regularisation. docs/config.md describes each key."""

    hidden: Count = 64
    layers: Count = 1
    tied: bool = False
    init_scale: Positive | None = None
    init_bias: Literal["auto", "uniform", "zipf"] = "auto"
    dropout: Share = 0.0
    dropout_mask: Literal["step", "window"] = "step"
    embedding_dropout: Share = 0.0
    recurrent_dropout: Share = 0.0
    activation_penalty: NonNegative = 0.0
    slowness_penalty: NonNegative = 0.0
    sampled_words: Count | None = None
