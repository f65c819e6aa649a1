"""Run a cell's window form, with its convolution and projection, in training and scoring."""

from __future__ import annotations

from collections.abc import Mapping

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product, State
from seqexp.nn.convolution import CONVOLUTION, convolve
from seqexp.nn.products import flat, like_window
from seqexp.nn.scan.xla import Projector


class WindowScan:
    """Like `scan` on every real step, but without gates, and a reset gives zeros. Outputs on padding mean nothing."""

    def __init__(self, cell: Cell, precision: str = "float32", compiled: bool = True) -> None:
        self.cell, self.precision = cell, precision
        self.run = tf.function(self._run, jit_compile=True, autograph=False) if compiled else self._run

    def __call__(
        self, weights: Mapping[str, Tensor], inputs_TBF: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor
    ) -> tuple[Tensor, State]:
        """The outputs and the last state. With a convolution, the state's last part is its past inputs."""
        weights = {name: tf.convert_to_tensor(weight) for name, weight in weights.items()}
        # The large product is quicker outside XLA, with oneDNN.
        expanded_TBE = like_window(self.cell.expand(flat(inputs_TBF), self._product(weights)), inputs_TBF)
        return self.run(weights, expanded_TBE, state, valid_TB, resets_TB)

    def _run(
        self, weights: dict[str, Tensor], expanded_TBE: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor
    ) -> tuple[Tensor, State]:
        cell, product, past = self.cell, self._product(weights), []
        if cell.convolution:
            expanded_TBE, past_BPC = convolve(expanded_TBE, weights[CONVOLUTION], state[-1], valid_TB, resets_TB)
            state, past = state[:-1], [past_BPC]
        projected_TBG = like_window(cell.project(flat(expanded_TBE), product), expanded_TBE)
        outputs_TBH, last = cell.window(projected_TBG, state, valid_TB, resets_TB, product)
        return outputs_TBH, (*last, *past)

    def _product(self, weights: dict[str, Tensor]) -> Product:
        return Projector(weights, self.precision)
