"""Mamba-2 (Dao and Gu, 2024)."""

from dataclasses import dataclass, field

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import Whole
from seqexp.nn.cell import Product, Shape, Weight
from seqexp.nn.cells.multihead import LinearAttention, Terms, silu, time_step_weights
from seqexp.nn.products import rms_normalised


@dataclass(frozen=True)
class Mamba2(LinearAttention):
    """The heads share one key B and one query C, as long as a head is wide. Blocks: x, B, C, output gate and Δ."""

    convolution: Whole = field(default=4, kw_only=True)

    @property
    def state_shapes(self) -> dict[str, Shape]:
        return {"memory": (self.heads, self.head_size, self.head_size)}

    def weights(self, inputs: int) -> dict[str, Weight]:
        convolved = self.size + 2 * self.head_size
        return {
            **self.input_weights(inputs, convolved, self.size + self.heads),
            **time_step_weights(self.heads, 1.0),
            "bias_convolution": Weight((convolved,), scale=max(self.convolution, 1) ** -0.5),
            "skip": Weight((self.heads,), np.ones_like),
            "gain": Weight((self.size,), np.ones_like),
        }

    def terms(self, projected_RG: Tensor, product: Product) -> Terms:
        widths = [self.size, self.head_size, self.head_size]
        convolved, gate, time_step = tf.split(projected_RG, [sum(widths), self.size, self.heads], axis=-1)
        value, key, query = tf.split(silu(convolved + product.weight("bias_convolution")), widths, axis=-1)
        time_step = tf.nn.softplus(time_step + product.weight("bias_time_step"))
        log_decay = -tf.exp(product.weight("log_rate")) * time_step
        return Terms(query[:, None], key[:, None], self.by_head(value), log_decay, gate, time_step)

    def output(self, read_RNV: Tensor, terms: Terms, product: Product) -> Tensor:
        gated_RNV = (read_RNV + product.weight("skip")[:, None] * terms.value) * silu(self.by_head(terms.gate))
        return rms_normalised(self.joined(gated_RNV)) * product.weight("gain")
