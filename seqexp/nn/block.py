"""What a block is: one layer of the model, around a cell."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from seqexp.nn.cell import Weight
from seqexp.nn.passes import Pass
from seqexp.nn.runtime import Tensor


class Layer(NamedTuple):
    """A block's way to its cell and its weights, the same in training, inference and export."""

    run: Pass
    name: str

    def scan(self, inputs_TBF: Tensor) -> Tensor:
        """Run the cell over the window, from its carried state and with its masks and resets. Returns [T,B,H]."""
        return self.run.scan(self.name, inputs_TBF)

    def drop(self, values_TBN: Tensor) -> Tensor:
        """Apply `model.dropout`, in training alone."""
        return self.run.drop(values_TBN)


@dataclass(frozen=True, kw_only=True)
class Block(ABC):
    """One layer around a cell. Further dataclass fields become config keys.

    Args:
        inputs: The numbers that it reads at each step, F.
        size: The units of its cell, H.
    """

    inputs: int
    size: int

    @property
    def outputs(self) -> int:
        """The numbers that it gives at each step."""
        return self.size

    def weights(self) -> dict[str, Weight]:
        """Declare its weights beside the cell's, by name."""
        return {}

    @abstractmethod
    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        """Turn a window's inputs into [T,B,outputs]."""


class Plain(Block):
    """The cell alone."""

    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        return layer.drop(layer.scan(inputs_TBF))
