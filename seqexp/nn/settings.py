"""The `model` keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import MinLen

from seqexp.base.bounds import Count, Fraction, NonNegative, Positive
from seqexp.errors import UserError


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The model's size, its first weights and its regularisation.

    Args:
        hidden: The units of each layer, or a list with a width for each, such as `[256,128]`.
        layers: How many blocks are stacked. A list of widths sets it.
        cells: Options of `cell` that the layers take in turn, such as `[gated_delta,attention]`. There is a layer for
            each, unless `model.layers` asks for more.
        embedding: The width of an embedding. null is the first layer's for tokens, and for a category 2√(levels + 1),
            up to the first layer's.
        vectors: First values for the embedding of tokens: a GloVe or word2vec text file, or a model on the Hugging Face
            hub or in a folder, whose tokenizer comes with it. See docs/text-labels.md#start-from-vectors.
        pooling: What the head reads for a target of the whole sequence: the `last` step's outputs, or the `mean` or
            `max` over its steps. `auto` is `max` for text, and otherwise `last`.
        parameters: Replace `model.hidden` by the width that comes nearest to so many weights, embeddings and head
            included. A list keeps its proportions. The run records the width, and warns if none comes within 10%.
        final_norm: A norm between the last layer and the head. `auto` is a residual block's own norm where the head
            gives tokens, classes or labels, and otherwise `none`.
        final_gain: The first gain of that norm. Before a tied head, try 0.3.
        tied: For text, the head shares the embedding's weights, through a projection if the widths differ.
        init_scale: Weights start uniform in ± this. null is 1/√hidden. A block's linear maps, a category's embedding
            and what a cell's paper prescribes keep their own.
        init_bias: For text, the head's first bias: `uniform` like any weight, or `zipf`, where a token's probability
            falls with its rank. `auto` is `zipf` with `model.sampled_words`.
        dropout: On the embedding, and on each layer's output. In a residual block, on what is added.
        dropout_mask: A new mask at each step, or one for a whole window.
        embedding_dropout: Drops whole words of the vocabulary, or levels of a category, for a window.
        recurrent_dropout: Drops entries of the recurrent matrices, for a window.
        activation_penalty: Adds this times the mean square of the head's input to each step's loss.
        slowness_penalty: Adds this times the mean square of the last layer's change from step to step.
        sampled_words: Train each window against so many words of the vocabulary. null is all. See
            docs/language-models.md#sampled-softmax.
    """

    hidden: Count | Annotated[list[Count], MinLen(1)] = 64
    layers: Count = 1
    cells: Annotated[list[str], MinLen(1)] | None = None
    embedding: Count | None = None
    vectors: str | None = None
    pooling: Literal["auto", "last", "mean", "max"] = "auto"
    parameters: Count | None = None
    final_norm: Literal["auto", "none", "layer", "rms"] = "auto"
    final_gain: Positive = 1.0
    tied: bool = False
    init_scale: Positive | None = None
    init_bias: Literal["auto", "uniform", "zipf"] = "auto"
    dropout: Fraction = 0.0
    dropout_mask: Literal["step", "window"] = "step"
    embedding_dropout: Fraction = 0.0
    recurrent_dropout: Fraction = 0.0
    activation_penalty: NonNegative = 0.0
    slowness_penalty: NonNegative = 0.0
    sampled_words: Count | None = None

    def __post_init__(self) -> None:
        if self.cells and len(self.cells) > len(self.widths):
            raise UserError(
                f"model.cells has {len(self.cells)} cells, and the model only {len(self.widths)} layers. "
                f"Set model.layers={len(self.cells)} or more, with one model.hidden or a width for each."
            )
        if self.layers not in (1, len(self.widths)):
            raise UserError(
                f"model.hidden gives {len(self.widths)} widths, and model.layers is {self.layers}. "
                f"Give a width for each layer, or set model.layers={len(self.widths)}."
            )

    @property
    def widths(self) -> list[int]:
        """The units of each layer."""
        layers = len(self.cells) if self.cells and self.layers == 1 else self.layers
        return [self.hidden] * layers if isinstance(self.hidden, int) else self.hidden

    @property
    def token_width(self) -> int:
        """The width of a token's embedding."""
        return self.embedding or self.widths[0]
