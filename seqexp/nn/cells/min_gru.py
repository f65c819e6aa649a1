"""The minimal GRU (Feng et al., 2024)."""

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product, State, Step, Weight


class MinGRU(Cell):
    """Its gate and its candidate read only the input. Blocks: the paper's z, which is 1 - `keep`, and the candidate."""

    gate_names = ("keep", "candidate")
    keep_gate = "keep"
    recurrent_matrices = ()

    def weights(self, inputs: int) -> dict[str, Weight]:
        return {"weight_input": Weight((inputs, 2 * self.size)), "bias_input": Weight((2 * self.size,))}

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        write, candidate = tf.split(projected_BG, 2, axis=-1)
        keep = tf.sigmoid(-write)
        hidden_BH = candidate + keep * (state[0] - candidate)
        return Step(hidden_BH, (hidden_BH,), {"keep": keep, "candidate": candidate})
