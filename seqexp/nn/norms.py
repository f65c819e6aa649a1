"""A norm with its weights, for a block and for the last layer's outputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqexp.backend.runtime import Tensor
from seqexp.nn.block import Layer
from seqexp.nn.cell import Weight
from seqexp.nn.products import normalised, rms_normalised


@dataclass(frozen=True)
class Norm:
    """A layer norm with a gain and a bias, or an RMS norm with a gain. `name` begins the names of its weights."""

    kind: Literal["layer", "rms"]
    name: str = "norm"

    def weights(self, size: int, first_gain: float = 1.0) -> dict[str, Weight]:
        """Declare its weights."""
        weights = {f"{self.name}_gain": Weight((size,), lambda drawn: np.full_like(drawn, first_gain))}
        if self.kind == "layer":
            weights[f"{self.name}_bias"] = Weight((size,), np.zeros_like)
        return weights

    def __call__(self, values_TBN: Tensor, layer: Layer) -> Tensor:
        """Normalise each step's values, with the weights in `layer`."""
        gain_N = layer.weight(f"{self.name}_gain")
        if self.kind == "rms":
            return rms_normalised(values_TBN) * gain_N
        return normalised(values_TBN) * gain_N + layer.weight(f"{self.name}_bias")
