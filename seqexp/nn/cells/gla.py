"""Gated linear attention (Yang et al., 2024)."""

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Product, Shape, Weight
from seqexp.nn.cells.multihead import LinearAttention, Terms, silu
from seqexp.nn.products import rms_normalised

RANK = 16
TEMPERATURE = 16


class GLA(LinearAttention):
    """A decay for each channel of the key, which is half as long as a value.

    Blocks: query, key, value, output gate, and the first of the decay's two low-rank factors.
    """

    gate_names = ("keep",)

    @property
    def size_multiple(self) -> int:
        return 2 * self.heads

    @property
    def state_shapes(self) -> dict[str, Shape]:
        return {"memory": (self.heads, self.head_size // 2, self.head_size)}

    def weights(self, inputs: int) -> dict[str, Weight]:
        return {
            **self.input_weights(inputs, 2 * self.size, self.size + RANK),
            "weight_keep": Weight((RANK, self.size // 2), scale=RANK**-0.5),
            "bias_keep": Weight((self.size // 2,), np.zeros_like),
            "bias_gate": Weight((self.size,), np.zeros_like),
            "gain": Weight((self.head_size,), np.ones_like),
        }

    def terms(self, projected_RG: Tensor, product: Product) -> Terms:
        size = self.size
        query, key, value, gate, low_rank = tf.split(projected_RG, [size // 2, size // 2, size, size, RANK], axis=-1)
        log_decay = -tf.nn.softplus(-product("weight_keep", low_rank, "bias_keep")) / TEMPERATURE
        query *= (self.head_size // 2) ** -0.5
        query, key, value, log_decay = map(self.by_head, (query, key, value, log_decay))
        return Terms(query, key, value, log_decay, gate + product.weight("bias_gate"))

    def output(self, read_RNV: Tensor, terms: Terms, product: Product) -> Tensor:
        return self.joined(rms_normalised(read_RNV) * product.weight("gain") * silu(self.by_head(terms.gate)))
