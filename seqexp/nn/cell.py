"""What a cell is: its equations, and nothing else."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from seqexp.nn.runtime import Tensor, tf

State = tuple[Tensor, ...]
Multiply = Callable[[Tensor, Tensor], Tensor]


class Step(NamedTuple):
    """What one step gives. Each tensor is [B,H]."""

    output: Tensor
    state: State
    gates: Mapping[str, Tensor]


class Weight(NamedTuple):
    shape: tuple[int, ...]
    start: Callable[[np.ndarray], np.ndarray] | None = None
    """Turns the recipe's uniform draw into the first value, as `np.ones_like` does for a gain."""

    def draw(self, rng: np.random.Generator, scale: float) -> np.ndarray:
        drawn = rng.uniform(-scale, scale, self.shape)
        return np.asarray(drawn if self.start is None else self.start(drawn), np.float32)


class Product:
    """A step's way to its weights. Because products go through here, the scan can derive a fast backward pass."""

    def __init__(self, weights: Mapping[str, Tensor], multiply: Multiply = tf.matmul) -> None:
        self.weights, self.multiply = weights, multiply

    def __call__(self, name: str, left: Tensor, bias: str | None = None) -> Tensor:
        """`left` times the recurrent matrix `name`, plus the weight `bias` if one is named."""
        result = self.multiply(left, self.weights[name])
        return result if bias is None else result + self.weights[bias]

    def weight(self, name: str) -> Tensor:
        """Any other weight, such as a layer norm's gain."""
        return self.weights[name]


@dataclass(frozen=True)
class Cell(ABC):
    """An option of the `cell` group. Further dataclass fields become its config keys."""

    size: int

    state_names: ClassVar[tuple[str, ...]] = ("hidden",)
    gate_names: ClassVar[tuple[str, ...]] = ()
    keep_gate: ClassVar[str | None] = None
    """The gate that is the share of the state kept at each step, if there is one."""

    @abstractmethod
    def weights(self, inputs: int) -> dict[str, Weight]:
        """The weights of a layer that reads `inputs` numbers a step.

        `weight_input` [inputs, G] and `bias_input` [G] project the input, for a whole window at once.
        """

    @abstractmethod
    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step: ...


Built = TypeVar("Built")
_SHARED: dict[tuple[Any, ...], Any] = {}


def shared(build: Callable[..., Built], cell: Any, *settings: Any) -> Built:
    """`build(cell, *settings)`, once for equal cells in a process: XLA is slow to compile, and never frees the code."""
    key = (build, type(cell), repr(vars(cell)), settings)
    if key not in _SHARED:
        _SHARED[key] = build(cell, *settings)
    return _SHARED[key]
