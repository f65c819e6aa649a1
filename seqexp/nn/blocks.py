"""The built-in blocks."""

from dataclasses import dataclass

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import NonNegative
from seqexp.nn.block import Block, Layer, dense
from seqexp.nn.cell import Weight
from seqexp.nn.products import normalised


class Plain(Block):
    """The cell alone."""

    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        return layer.drop(layer.scan(inputs_TBF))


@dataclass(frozen=True, kw_only=True)
class Residual(Block):
    """A norm, the cell and a projection, added to the input. An input of another width is first projected to this one.

    Args:
        mlp: Above 0, x + mlp(norm(x)) follows, with a GELU of so many times the width.
    """

    mlp: NonNegative = 0.0

    @property
    def cell_inputs(self) -> int:
        return self.size

    def weights(self) -> dict[str, Weight]:
        size = self.size
        weights = dense("entry", self.inputs, size) if self.inputs != size else {}
        weights |= _norm("norm", size) | dense("projection", size, size)
        if self.mlp:
            wide = max(round(self.mlp * size), 1)
            weights |= _norm("mlp_norm", size) | dense("mlp_in", size, wide) | dense("mlp_out", wide, size)
        return weights

    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        def norm(name: str, values_TBH: Tensor) -> Tensor:
            return normalised(values_TBH) * layer.weight(f"{name}_gain") + layer.weight(f"{name}_bias")

        sum_TBH = layer.dense("entry", inputs_TBF) if self.inputs != self.size else inputs_TBF
        sum_TBH += layer.drop(layer.dense("projection", layer.scan(norm("norm", sum_TBH))))
        if self.mlp:
            sum_TBH += layer.drop(layer.dense("mlp_out", tf.nn.gelu(layer.dense("mlp_in", norm("mlp_norm", sum_TBH)))))
        return sum_TBH


class Bidirectional(Block):
    """Two cells side by side. The second reads each sequence backwards, so every output sees the future."""

    causal = False

    @property
    def outputs(self) -> int:
        return 2 * self.size

    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        forward_TBH, backward_TBH = layer.scan(inputs_TBF), layer.scan(inputs_TBF, backward=True)
        if self.summarises:  # at the last step, the backward cell has read one step. At the first, it has read all
            backward_TBH = backward_TBH[:1] + tf.zeros_like(backward_TBH)
        return layer.drop(tf.concat([forward_TBH, backward_TBH], -1))


def _norm(name: str, size: int) -> dict[str, Weight]:
    return {f"{name}_gain": Weight((size,), np.ones_like), f"{name}_bias": Weight((size,), np.zeros_like)}
