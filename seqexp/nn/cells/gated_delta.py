"""Gated DeltaNet (Yang et al., 2025)."""

from dataclasses import dataclass, field

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import Whole
from seqexp.nn.cell import Product, Shape, Weight
from seqexp.nn.cells.multihead import LinearAttention, Terms, silu, time_step_weights
from seqexp.nn.products import rms_normalised


@dataclass(frozen=True)
class GatedDelta(LinearAttention):
    """The delta rule, with a decay for each head. Blocks: query, key, value, output gate, time step and write rate."""

    convolution: Whole = field(default=4, kw_only=True)

    delta_rule = True

    @property
    def state_shapes(self) -> dict[str, Shape]:
        return {"memory": (self.heads, self.head_size, self.head_size)}

    def weights(self, inputs: int) -> dict[str, Weight]:
        weights = self.input_weights(inputs, 3 * self.size, self.size + 2 * self.heads)
        return weights | time_step_weights(self.heads, 0.01) | {"gain": Weight((self.head_size,), np.ones_like)}

    def terms(self, projected_RG: Tensor, product: Product) -> Terms:
        widths = [3 * self.size, self.size, self.heads, self.heads]
        convolved, gate, time_step, write = tf.split(projected_RG, widths, axis=-1)
        query, key, value = tf.split(tf.reshape(silu(convolved), (-1, 3 * self.heads, self.head_size)), 3, axis=1)
        log_decay = -tf.exp(product.weight("log_rate")) * tf.nn.softplus(time_step + product.weight("bias_time_step"))
        return Terms(_unit(query, self.head_size**-0.5), _unit(key), value, log_decay, gate, tf.sigmoid(write))

    def output(self, read_RNV: Tensor, terms: Terms, product: Product) -> Tensor:
        return self.joined(rms_normalised(read_RNV, 1e-6) * product.weight("gain") * silu(self.by_head(terms.gate)))


def _unit(values: Tensor, length: float = 1.0) -> Tensor:
    return values * (length * tf.math.rsqrt(tf.reduce_sum(tf.square(values), -1, keepdims=True) + 1e-6))
