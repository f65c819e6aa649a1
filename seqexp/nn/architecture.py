"""A model's three parts and the shapes of its weights, before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from seqexp.data.encoding import Encoding
from seqexp.data.encoding_kinds import ClassEncoding, ForecastEncoding, NumberEncoding, TextEncoding
from seqexp.errors import UserError
from seqexp.nn.block import Plain
from seqexp.nn.cell import Cell, Weight
from seqexp.nn.head import Head
from seqexp.nn.heads import Classes, Point
from seqexp.nn.inputs import Inputs, NumberInputs, TokenInputs
from seqexp.nn.settings import ModelSettings
from seqexp.nn.token_head import Tokens

ENDS: dict[type[Encoding], tuple[type[Inputs], type[Head]]] = {
    TextEncoding: (TokenInputs, Tokens),
    ClassEncoding: (NumberInputs, Classes),
    NumberEncoding: (NumberInputs, Point),
    ForecastEncoding: (NumberInputs, Point),
}
"""The first and the last part of the model, for each kind of task."""


class Architecture:
    """Inputs, blocks and a head. `cell` makes a cell of a given size."""

    def __init__(
        self, settings: ModelSettings, cell: Callable[[int], Cell], encoding: Encoding, learned_initial: bool = False
    ) -> None:
        inputs, head = ENDS[type(encoding)]
        self.settings, self.encoding, self.inputs = settings, encoding, inputs(encoding, settings)
        self.learned_initial = learned_initial
        self.layout = self.inputs.weights()
        """Every weight, by name."""
        self.blocks, self.cells, width = {}, {}, self.inputs.width
        for name in (f"layer{layer}" for layer in range(settings.layers)):
            self.blocks[name], self.cells[name] = Plain(inputs=width, size=settings.hidden), cell(settings.hidden)
            self._declare(name, _cell_weights(self.cells[name], width, learned_initial) | self.blocks[name].weights())
            width = self.blocks[name].outputs
        self.head = head(inputs=width, encoding=encoding, settings=settings)
        self._declare("head", self.head.layout())

    @property
    def parameters(self) -> int:
        """The count of its weights."""
        return sum(math.prod(weight.shape) for weight in self.layout.values())

    def _declare(self, owner: str, weights: dict[str, Weight]) -> None:
        self.layout |= {f"{owner}/{name}": weight for name, weight in weights.items()}


def _cell_weights(cell: Cell, inputs: int, learned_initial: bool) -> dict[str, Weight]:
    own = cell.weights(inputs)
    if not own.keys() >= {"weight_input", "bias_input"}:
        raise UserError(f"{type(cell).__name__}.weights must declare weight_input and bias_input.")
    return own | {
        f"initial_{name}": Weight((cell.size,), np.zeros_like) for name in cell.state_names if learned_initial
    }
