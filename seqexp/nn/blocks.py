"""The built-in blocks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import NonNegative
from seqexp.errors import UserError
from seqexp.nn.block import Block, Layer, dense
from seqexp.nn.cell import Weight
from seqexp.nn.norms import Norm


class Plain(Block):
    """The cell alone."""

    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        return layer.drop(layer.scan(inputs_TBF))


@dataclass(frozen=True, kw_only=True)
class Residual(Block):
    """A norm, the cell and a projection, added to the input. An input of another width is first projected to this one.

    Args:
        mlp: The feed-forward layer's width, as a multiple of the block's. null is 0 (none), or 8/3 if `gated`.
        norm: A layer norm, or an RMS norm.
        gated: The mlp is a SwiGLU (Shazeer, 2020), with three matrices, in place of a GELU between two.
    """

    mlp: NonNegative | None = None
    norm: Literal["layer", "rms"] = "layer"
    gated: bool = False

    def __post_init__(self) -> None:
        if self.gated and self.mlp == 0:
            raise UserError("block.gated=true is for the mlp, and block.mlp=0 has none. Give it a width, such as 2.")

    @property
    def cell_inputs(self) -> int:
        return self.size

    @property
    def final_norm(self) -> Literal["layer", "rms"]:
        return self.norm

    @property
    def mlp_width(self) -> int:
        """The units inside the mlp, or 0 if there is none."""
        factor = 8 / 3 if self.mlp is None and self.gated else self.mlp
        return max(round(factor * self.size), 1) if factor else 0

    def weights(self) -> dict[str, Weight]:
        size, wide = self.size, self.mlp_width
        weights = dense("entry", self.inputs, size) if self.inputs != size else {}
        weights |= Norm(self.norm).weights(size) | dense("projection", size, size)
        if wide:
            weights |= Norm(self.norm, "mlp_norm").weights(size)
            weights |= dense("mlp_in", size, wide) | dense("mlp_out", wide, size)
        if self.gated:
            weights |= dense("mlp_gate", size, wide)
        return weights

    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        sum_TBH = layer.dense("entry", inputs_TBF) if self.inputs != self.size else inputs_TBF
        sum_TBH += layer.drop(layer.dense("projection", layer.scan(Norm(self.norm)(sum_TBH, layer))))
        if self.mlp_width:
            sum_TBH += layer.drop(self._mlp(Norm(self.norm, "mlp_norm")(sum_TBH, layer), layer))
        return sum_TBH

    def _mlp(self, values_TBH: Tensor, layer: Layer) -> Tensor:
        wide_TBW = layer.dense("mlp_in", values_TBH)
        if self.gated:
            return layer.dense("mlp_out", tf.nn.silu(layer.dense("mlp_gate", values_TBH)) * wide_TBW)
        return layer.dense("mlp_out", tf.nn.gelu(wide_TBW))


@dataclass(frozen=True, kw_only=True)
class Skip(Block):
    """Skip connections from the model's inputs to each layer, and from each layer to the head (Graves, 2013).

    The first layer is the cell alone. A later cell reads the sum so far, followed by the model's inputs. Its output
    is scaled by a gain for each unit and added to the sum. Dropout applies to the model's inputs and to the final sum.
    """

    def __post_init__(self) -> None:
        if self.first_inputs is not None and self.size != self.inputs:
            raise UserError("block=skip adds up the layers' outputs, so they need one width. Give model.hidden one.")

    @property
    def cell_inputs(self) -> int:
        return self.inputs + (self.first_inputs or 0)

    def weights(self) -> dict[str, Weight]:
        return {} if self.first_inputs is None else {"gain": Weight((self.size,), np.ones_like)}

    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        def add_cell(sum_TBH: Tensor) -> Tensor:
            return sum_TBH + layer.weight("gain") * layer.scan(tf.concat([sum_TBH, layer.first_inputs], -1))

        if self.first_inputs is None:
            return layer.drop(layer.scan(inputs_TBF))
        return layer.run.before_dropout(add_cell, inputs_TBF)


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
