"""The LSTM with layer normalisation (Ba, Kiros and Hinton, 2016)."""

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Product, State, Step, Weight
from seqexp.nn.cells.classic import LSTM
from seqexp.nn.products import normalised


class LayerNormLSTM(LSTM):
    """Each of the two products has a norm, and so has the memory on its way out. One bias stands for the two shifts."""

    def weights(self, inputs: int) -> dict[str, Weight]:
        return super().weights(inputs) | {
            "gain_input": Weight((4 * self.size,), np.ones_like),
            "gain_hidden": Weight((4 * self.size,), np.ones_like),
            "gain_memory": Weight((self.size,), np.ones_like),
            "bias_memory": Weight((self.size,), np.zeros_like),
        }

    def project(self, inputs_NF: Tensor, product: Product) -> Tensor:
        weight = product.weight
        return normalised(product("weight_input", inputs_NF)) * weight("gain_input") + weight("bias_input")

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        hidden_BH, memory_BH = state
        weight = product.weight
        recurrent_BG = normalised(product("weight_hidden", hidden_BH)) * weight("gain_hidden")
        memory_BH, gates = self.remember(projected_BG + recurrent_BG, memory_BH)
        hidden_BH = gates["output"] * tf.tanh(normalised(memory_BH) * weight("gain_memory") + weight("bias_memory"))
        return Step(hidden_BH, (hidden_BH, memory_BH), gates)
