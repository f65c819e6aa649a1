"""What a cell is: its equations, and nothing else."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from seqexp.nn.products import Multiply, matmul
from seqexp.nn.runtime import Tensor

State = tuple[Tensor, ...]
"""A cell's state: a [B,H] tensor for each of its `state_names`."""


class Step(NamedTuple):
    """What one step of a cell gives: its output, its next state, and its gates by name. Each tensor is [B,H]."""

    output: Tensor
    state: State
    gates: Mapping[str, Tensor]


class Weight(NamedTuple):
    """Declares one array that training learns.

    Args:
        shape: Its shape. Weight decay leaves alone what has one axis.
        start: Turns the recipe's uniform draw into the first value, as `np.ones_like` does for a gain.
    """

    shape: tuple[int, ...]
    start: Callable[[np.ndarray], np.ndarray] | None = None

    def draw(self, rng: np.random.Generator, scale: float) -> np.ndarray:
        """The first value, from a uniform draw within ±`scale`."""
        drawn = rng.uniform(-scale, scale, self.shape)
        return np.asarray(drawn if self.start is None else self.start(drawn), np.float32)


class Product:
    """A step's way to its weights. Because products go through here, the scan can derive a fast backward pass."""

    def __init__(self, weights: Mapping[str, Tensor], multiply: Multiply = matmul) -> None:
        self.weights, self.multiply = weights, multiply

    def __call__(self, name: str, left: Tensor, bias: str | None = None) -> Tensor:
        """Multiply `left` [B,N] by the matrix `name` [N,M], and add the weight `bias` [M] if one is named."""
        result = self.multiply(left, self.weights[name])
        return result if bias is None else result + self.weights[bias]

    def weight(self, name: str) -> Tensor:
        """Read a weight that is no matrix of a product, such as a layer norm's gain."""
        return self.weights[name]


@dataclass(frozen=True)
class Cell(ABC):
    """The equations of one recurrent step. Subclass it for a cell of your own, and choose that with `cell=`.

    The scan adds masks, resets, gate capture and the backward pass. Further dataclass fields become config keys.

    Args:
        size: The number of units, H. It comes from `model.hidden`.
    """

    size: int

    state_names: ClassVar[tuple[str, ...]] = ("hidden",)
    """The parts of the state."""
    gate_names: ClassVar[tuple[str, ...]] = ()
    """What is logged and analysed beside the state."""
    keep_gate: ClassVar[str | None] = None
    """The gate that is the share of the state kept at each step, if there is one."""

    @abstractmethod
    def weights(self, inputs: int) -> dict[str, Weight]:
        """Declare the weights, by name.

        Args:
            inputs: The numbers that the cell reads at each step, F.

        Returns:
            Among them `weight_input` [F,G] and `bias_input` [G], which project the input for a whole window at once.
        """

    @abstractmethod
    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        """Advance one step. It may not draw random numbers or mix lanes.

        Args:
            projected_BG: This step's projected input, for B lanes.
            state: [B,H] for each of `state_names`.
            product: Multiplies by the cell's matrices, and reads its other weights.

        Returns:
            The output, the next state and each of `gate_names`, all [B,H].
        """


Built = TypeVar("Built")
_SHARED: dict[tuple[Any, ...], Any] = {}


def shared(build: Callable[..., Built], cell: Any, *settings: Any) -> Built:
    """`build(cell, *settings)`, once for equal cells in a process: XLA is slow to compile, and never frees the code."""
    key = (build, type(cell), repr(vars(cell)), settings)
    if key not in _SHARED:
        _SHARED[key] = build(cell, *settings)
    return _SHARED[key]
