"""The `model` keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import MinLen

from seqexp.base.bounds import Count, Fraction, NonNegative, Positive
from seqexp.errors import UserError


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The model's size, initialisation and regularisation.

    Args:
        hidden: Units per layer, or a list such as `[256,128]`.
        layers: Number of layers.
        cells: Cells that the layers cycle through, such as `[gated_delta,attention]`. Each gets one layer, unless
            `model.layers` is larger.
        embedding: Embedding width. null means the first layer's width for tokens, and at most 2√(levels + 1) for
            categories.
        vectors: Pretrained embeddings: a GloVe or word2vec text file, or a Hugging Face model together with its
            tokenizer. See docs/text-labels.md#start-from-vectors.
        pooling: How outputs are pooled when a sequence has one target. `auto` means `max` for text, otherwise `last`.
        parameters: Scale `model.hidden` to come closest to this parameter count, including the embeddings and head. A
            list of widths keeps its proportions.
        final_norm: The norm before the head. `auto` adds one after residual blocks, unless the model predicts numbers.
        final_gain: That norm's initial gain. With `model.tied`, try 0.3.
        tied: Share the token embedding with the output layer.
        init_scale: Bound of the uniform initialisation. null means 1/√hidden. Weights with their own initialisation
            ignore it.
        init_bias: The initial output bias for text. `zipf` follows token rank, and `auto` uses it with
            `model.sampled_words`.
        dropout: Dropout on the embedding and on each layer's output or residual branch.
        dropout_mask: Draw a new dropout mask every step, or every window.
        embedding_dropout: Dropout on whole embedding rows, per window.
        recurrent_dropout: Dropout on the recurrent weights (DropConnect), per window.
        activation_penalty: L2 penalty on the head's input (activation regularisation).
        slowness_penalty: L2 penalty on the last layer's change between steps (temporal activation regularisation).
        sampled_words: Train with a sampled softmax over this many words. See docs/language-models.md#sampled-softmax.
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
