"""The `model` keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import MinLen

from seqexp.base.bounds import Count, NonNegative, Positive, Share
from seqexp.errors import UserError


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The model's size, its first weights and its regularisation. docs/config.md describes each key."""

    hidden: Count | Annotated[list[Count], MinLen(1)] = 64
    layers: Count = 1
    embedding: Count | None = None
    parameters: Count | None = None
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

    def __post_init__(self) -> None:
        if self.layers not in (1, len(self.widths)):
            raise UserError(
                f"model.hidden gives {len(self.widths)} widths, and model.layers is {self.layers}. "
                f"Give a width for each layer, or set model.layers={len(self.widths)}."
            )

    @property
    def widths(self) -> list[int]:
        """The units of each layer."""
        return [self.hidden] * self.layers if isinstance(self.hidden, int) else self.hidden

    @property
    def token_width(self) -> int:
        """The width of a token's embedding."""
        return self.embedding or self.widths[0]
