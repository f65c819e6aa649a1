"""The matrix LSTM of xLSTM (Beck et al., 2024)."""

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Product, Shape, Weight
from seqexp.nn.cells.multihead import LinearAttention, Terms
from seqexp.nn.products import normalised

CAP = 15.0


class MLSTM(LinearAttention):
    """An exponential input gate and a sigmoid forget gate for each head, in the layer of xLSTM 7B.

    Blocks: query, key, value, output gate, input gate and forget gate. A key is half as long as a value. The memory's
    last column is the normaliser. The input gate is capped softly at exp(15), so float32 needs no stabiliser.
    """

    @property
    def size_multiple(self) -> int:
        return 2 * self.heads

    @property
    def state_shapes(self) -> dict[str, Shape]:
        return {"memory": (self.heads, self.head_size // 2, self.head_size + 1)}

    def weights(self, inputs: int) -> dict[str, Weight]:
        weights = self.input_weights(inputs, 2 * self.size, self.size + 2 * self.heads)
        matrix = weights["weight_input"]
        not_a_gate = np.arange(matrix.shape[1]) < 3 * self.size
        return weights | {
            "weight_input": matrix._replace(start=lambda drawn: drawn * not_a_gate),
            "bias_write": Weight.normal((self.heads,), lambda normal: 0.1 * normal),
            "bias_keep": Weight((self.heads,), lambda _: np.linspace(3, 6, self.heads)),
            "gain": Weight((self.size,), np.ones_like),
        }

    def terms(self, projected_RG: Tensor, product: Product) -> Terms:
        widths = [self.size // 2] * 2 + [self.size] * 2 + [self.heads] * 2
        query, key, value, gate, write, keep = tf.split(projected_RG, widths, axis=-1)
        write = tf.exp(_capped(write + product.weight("bias_write")))
        log_decay = -tf.nn.softplus(-_capped(keep + product.weight("bias_keep")))
        query = self.by_head(query) * (self.head_size // 2) ** -0.5
        value = tf.pad(self.by_head(value), [(0, 0), (0, 0), (0, 1)], constant_values=1.0)
        return Terms(query, self.by_head(key), value, log_decay, gate, write)

    def output(self, read_RNV: Tensor, terms: Terms, product: Product) -> Tensor:
        hidden_RNV, normaliser_RN1 = tf.split(read_RNV, [self.head_size, 1], axis=-1)
        hidden_RNV /= tf.maximum(tf.abs(normaliser_RN1), 1.0)
        normalised_RNV = normalised(hidden_RNV, 1e-6)
        return self.joined(normalised_RNV * self.by_head(product.weight("gain")) * tf.sigmoid(self.by_head(terms.gate)))


def _capped(values: Tensor) -> Tensor:
    return CAP * tf.tanh(values / CAP)
