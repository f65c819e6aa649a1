"""The scalar LSTM of xLSTM (Beck et al., 2024)."""

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product, State, Step, Weight


class SLSTM(Cell):
    """One head, with an exponential input gate and a sigmoid forget gate. Blocks: input, forget, candidate, output.

    The memory and the normaliser are held divided by exp(stabiliser), and so is the gate `input`.
    """

    state_names = ("hidden", "memory", "normaliser", "stabiliser")
    gate_names = ("input", "forget", "output", "candidate", "keep")
    keep_gate = "keep"

    def weights(self, inputs: int) -> dict[str, Weight]:
        size = self.size

        def biases(normal: np.ndarray) -> np.ndarray:
            return np.concatenate([0.1 * normal[:size], np.linspace(3, 6, size), np.zeros(2 * size)])

        return {
            "weight_input": Weight((inputs, 4 * size)),
            "bias_input": Weight.normal((4 * size,), biases),
            "weight_hidden": Weight((size, 4 * size)),
        }

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        hidden_BH, memory_BH, normaliser_BH, stabiliser_BH = state
        write, forget, candidate, output = tf.split(projected_BG + product("weight_hidden", hidden_BH), 4, axis=-1)
        held = stabiliser_BH - tf.nn.softplus(-forget)
        # An empty memory has no scale. Taking the first step's keeps the normaliser at 1 or more from then on.
        stabiliser_BH = tf.where(normaliser_BH > 0, tf.maximum(held, write), write)
        write, kept = tf.exp(write - stabiliser_BH), tf.exp(tf.minimum(held - stabiliser_BH, 0.0))
        candidate, output = tf.tanh(candidate), tf.sigmoid(output)
        memory_BH, normaliser_BH = kept * memory_BH + write * candidate, kept * normaliser_BH + write
        total = tf.maximum(normaliser_BH, 1.0)  # which only a learned or a given state could be below
        hidden_BH = output * memory_BH / total
        gates = {"input": write, "forget": tf.sigmoid(forget), "output": output, "candidate": candidate}
        state = (hidden_BH, memory_BH, normaliser_BH, stabiliser_BH)
        return Step(hidden_BH, state, gates | {"keep": 1 - write / total})
