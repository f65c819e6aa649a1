"""The GRUs and the LSTM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product, State, Step, Weight


class GRU(Cell):
    """The GRU that resets the state before its product (Cho et al., 2014). Blocks: reset, update, candidate."""

    gate_names = ("reset", "update", "candidate")
    keep_gate = "update"

    def weights(self, inputs: int) -> dict[str, Weight]:
        size = self.size
        return {
            "weight_input": Weight((inputs, 3 * size)),
            "bias_input": Weight((3 * size,), lambda drawn: np.concatenate([np.ones(2 * size), drawn[2 * size :]])),
            "gates": Weight((size, 2 * size)),
            "candidate": Weight((size, size)),
        }

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        (hidden_BH,) = state
        input_reset, input_update, input_candidate = tf.split(projected_BG, 3, axis=-1)
        hidden_reset, hidden_update = tf.split(product("gates", hidden_BH), 2, axis=-1)
        reset = tf.sigmoid(input_reset + hidden_reset)
        update = tf.sigmoid(input_update + hidden_update)
        candidate = tf.tanh(input_candidate + product("candidate", reset * hidden_BH))
        hidden_BH = candidate + update * (hidden_BH - candidate)
        return Step(hidden_BH, (hidden_BH,), {"reset": reset, "update": update, "candidate": candidate})


@dataclass(frozen=True)
class LSTM(Cell):
    """The LSTM without peepholes. Blocks: input, forget, candidate, output.

    Args:
        forget_bias: Added to the forget gate before its sigmoid.
    """

    forget_bias: float = 0.0

    state_names = ("hidden", "memory")
    gate_names = ("input", "forget", "output", "candidate")
    keep_gate = "forget"

    def weights(self, inputs: int) -> dict[str, Weight]:
        return {
            "weight_input": Weight((inputs, 4 * self.size)),
            "bias_input": Weight((4 * self.size,)),
            "weight_hidden": Weight((self.size, 4 * self.size)),
        }

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        hidden_BH, memory_BH = state
        memory_BH, gates = self.remember(projected_BG + product("weight_hidden", hidden_BH), memory_BH)
        hidden_BH = gates["output"] * tf.tanh(memory_BH)
        return Step(hidden_BH, (hidden_BH, memory_BH), gates)

    def remember(self, summed_BG: Tensor, memory_BH: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The next memory and the gates, from the sum of the two products."""
        write, forget, candidate, output = tf.split(summed_BG, 4, axis=-1)
        write, forget, output = tf.sigmoid(write), tf.sigmoid(forget + self.forget_bias), tf.sigmoid(output)
        candidate = tf.tanh(candidate)
        gates = {"input": write, "forget": forget, "output": output, "candidate": candidate}
        return forget * memory_BH + write * candidate, gates


@dataclass(frozen=True)
class DynamicGRUV2Cell(Cell):
    """The Ascend NPU's GRU, which resets after the product.

    Args:
        gate_order: Order of the update (z), reset (r) and candidate (h) weights.
    """

    gate_order: Literal["zrh", "rzh"] = "zrh"

    gate_names = ("update", "reset", "new", "hidden_new")
    keep_gate = "update"

    def weights(self, inputs: int) -> dict[str, Weight]:
        return {
            "weight_input": Weight((inputs, 3 * self.size)),
            "bias_input": Weight((3 * self.size,)),
            "weight_hidden": Weight((self.size, 3 * self.size)),
            "bias_hidden": Weight((3 * self.size,)),
        }

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        (hidden_BH,) = state
        recurrent_BG = product("weight_hidden", hidden_BH, bias="bias_hidden")
        of_input = dict(zip(self.gate_order, tf.split(projected_BG, 3, axis=-1), strict=True))
        of_hidden = dict(zip(self.gate_order, tf.split(recurrent_BG, 3, axis=-1), strict=True))
        update = tf.sigmoid(of_input["z"] + of_hidden["z"])
        reset = tf.sigmoid(of_input["r"] + of_hidden["r"])
        new = tf.tanh(of_input["h"] + reset * of_hidden["h"])
        hidden_BH = new + update * (hidden_BH - new)
        gates = {"update": update, "reset": reset, "new": new, "hidden_new": of_hidden["h"]}
        return Step(hidden_BH, (hidden_BH,), gates)
