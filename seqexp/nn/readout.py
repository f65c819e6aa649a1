"""How the head reads a window: as it is, or in the frame that the inputs measured."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from seqexp.backend.runtime import Tensor
from seqexp.nn.cell import Weight
from seqexp.nn.head import Head, Sums
from seqexp.nn.passes import ModelState, TrainingPass

Weights = Mapping[str, Tensor]


class Unrolled(NamedTuple):
    """What the layers made of a window."""

    hidden: Tensor
    """[T,B,H]: the last block's outputs, for the head."""
    state: ModelState
    gates: dict[str, Tensor]
    """[T,B,N] for each layer's gates and state, as in `layer0/update`."""
    frame: Any = ()
    """What the inputs hand past the layers, to their readout."""


@dataclass(frozen=True)
class Readout:
    """Gives the last block's outputs to the head, and no more."""

    head: Head

    def layout(self) -> dict[str, Weight]:
        """Declare its weights and the head's, by name."""
        return self.head.layout()

    def outputs(self, unrolled: Unrolled, weights: Weights) -> Tensor:
        """[T,B,K] logits, or standardised numbers."""
        return self.head.outputs(unrolled.hidden, weights)

    def sums(self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor) -> Sums:
        """As `Head.sums`."""
        return self.head.sums(self.outputs(unrolled, weights), targets, scored_TB)

    def training_loss(
        self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor, run: TrainingPass
    ) -> tuple[Tensor, Sums]:
        """As `Head.training_loss`."""
        return self.head.training_loss(unrolled.hidden, targets, scored_TB, weights, run)
