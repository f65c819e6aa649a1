"""The Mogrifier LSTM (Melis, Kočiský and Blunsom, 2020)."""

from dataclasses import dataclass

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import Whole
from seqexp.nn.cell import Product, State, Step, Weight
from seqexp.nn.cells.classic import LSTM


@dataclass(frozen=True)
class Mogrifier(LSTM):
    """The state gates the input and the input the state, in turn, at full rank, before an LSTM's step.

    Args:
        rounds: Rounds of mutual gating. 0 is a plain LSTM.
    """

    rounds: Whole = 5

    recurrent_matrices = ("weight_hidden",)

    def weights(self, inputs: int) -> dict[str, Weight]:
        shapes = (self.size, inputs), (inputs, self.size)
        return super().weights(inputs) | {f"round{turn}": Weight(shapes[turn % 2]) for turn in range(self.rounds)}

    def project(self, inputs_NF: Tensor, product: Product) -> Tensor:
        return inputs_NF  # it depends on the state, so each step projects its own

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        inputs_BF = projected_BG
        hidden_BH, memory_BH = state
        for turn in range(self.rounds):
            if turn % 2:
                hidden_BH *= 2 * tf.sigmoid(product(f"round{turn}", inputs_BF))
            else:
                inputs_BF *= 2 * tf.sigmoid(product(f"round{turn}", hidden_BH))
        return super().step(product("weight_input", inputs_BF, "bias_input"), (hidden_BH, memory_BH), product)
