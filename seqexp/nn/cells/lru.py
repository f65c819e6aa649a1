"""The linear recurrent unit (Orvieto et al., 2023)."""

from dataclasses import dataclass

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import Fraction, Positive, Probability
from seqexp.errors import UserError
from seqexp.nn.cell import Cell, Product, State, Step, Weight


@dataclass(frozen=True)
class LRU(Cell):
    """x ← λ∘x + γ∘(B u) and y = Re(C x) + D u, where x is complex and λ = exp(−exp(ν) + i exp(θ)).

    The λ start evenly spread over a ring's area, with random phases. Blocks of `weight_input`: Re B, Im B and D.

    Args:
        min_radius: Minimum initial magnitude of the eigenvalues. Values near 1 remember longer.
        max_radius: Maximum initial magnitude of the eigenvalues.
        max_phase: Maximum initial phase of the eigenvalues, in radians.
    """

    min_radius: Fraction = 0.0
    max_radius: Probability = 1.0
    max_phase: Positive = 6.283

    state_names = ("real", "imaginary")
    gate_names = ("keep", "output")
    keep_gate = "keep"
    recurrent_matrices = ()

    def weights(self, inputs: int) -> dict[str, Weight]:
        size = self.size
        least, most = self.min_radius**2, self.max_radius**2
        if least >= most:
            raise UserError(f"cell.min_radius={self.min_radius} is not below cell.max_radius. Lower it.")
        squares = least + (most - least) * (np.arange(size) + 0.5) / size
        stds = np.repeat([0.5, 0.5, 1.0], size) ** 0.5 * inputs**-0.5
        return {
            "weight_input": Weight.normal((inputs, 3 * size), lambda normal: normal * stds),
            "weight_output": Weight.normal((2 * size, size), lambda normal: normal * size**-0.5),
            "log_decay": Weight((size,), lambda _: np.log(-np.log(squares) / 2)),
            "log_phase": Weight((size,), lambda drawn: np.log(self.max_phase * (1 - drawn) / 2), scale=1),
            "log_gain": Weight((size,), lambda _: np.log1p(-squares) / 2),
        }

    def project(self, inputs_NF: Tensor, product: Product) -> Tensor:
        gain = tf.exp(product.weight("log_gain"))
        return product("weight_input", inputs_NF) * tf.concat([gain, gain, tf.ones_like(gain)], 0)

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        real_BH, imaginary_BH = state
        to_real, to_imaginary, skip = tf.split(projected_BG, 3, axis=-1)
        radius, phase = tf.exp(-tf.exp(product.weight("log_decay"))), tf.exp(product.weight("log_phase"))
        cosine, sine = radius * tf.cos(phase), radius * tf.sin(phase)
        state = cosine * real_BH - sine * imaginary_BH + to_real, sine * real_BH + cosine * imaginary_BH + to_imaginary
        output_BH = product("weight_output", tf.concat(state, -1)) + skip
        return Step(output_BH, state, {"keep": radius + tf.zeros_like(real_BH), "output": output_BH})
