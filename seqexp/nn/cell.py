"""What a cell is: its equations, and nothing else."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from seqexp.backend.runtime import Tensor
from seqexp.base.bounds import Whole
from seqexp.nn.products import Multiply, matmul

State = tuple[Tensor, ...]
"""A cell's state: a [B,...] tensor for each of its `state_shapes`."""
Shape = tuple[int, ...]


class Step(NamedTuple):
    """What one step of a cell gives: its [B,H] output, its next state, and its gates by name, [B,H] or [B,heads]."""

    output: Tensor
    state: State
    gates: Mapping[str, Tensor]


class Weight(NamedTuple):
    """Declares one array that training learns.

    Args:
        shape: Its shape. Weight decay leaves alone what has one axis.
        start: Turns the recipe's uniform draw into the first value, as `np.ones_like` does for a gain. It may call
            `np.random`'s functions, which are seeded for it.
        scale: The bound of that draw, in place of `model.init_scale`.
    """

    shape: tuple[int, ...]
    start: Callable[[np.ndarray], np.ndarray] | None = None
    scale: float | None = None

    @classmethod
    def normal(cls, shape: tuple[int, ...], start: Callable[[np.ndarray], np.ndarray]) -> Weight:
        """Declare a weight whose `start` is given a standard normal draw."""

        def from_uniform(drawn: np.ndarray) -> np.ndarray:
            from scipy.special import erfinv

            return start(2**0.5 * erfinv(drawn))

        return cls(shape, from_uniform, 1.0)

    def draw(self, rng: np.random.Generator, scale: float = 1.0) -> np.ndarray:
        """The first value, from a uniform draw within ± its own scale, or else `scale`."""
        drawn = rng.uniform(-(self.scale or scale), self.scale or scale, self.shape)
        if self.start is None:
            return np.asarray(drawn, np.float32)
        before = np.random.get_state()
        np.random.seed(zlib.crc32(drawn.tobytes()))  # a `start` that calls np.random follows the run's seed too
        try:
            return np.asarray(self.start(drawn), np.float32)
        finally:
            np.random.set_state(before)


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
        convolution: Kernel size of a depthwise causal convolution before the cell. 0 disables it.
    """

    size: int
    convolution: Whole = field(default=0, kw_only=True)

    state_names: ClassVar[tuple[str, ...]] = ("hidden",)
    """The parts of the state, if each has a number for each unit. For others, override `state_shapes`."""
    gate_names: ClassVar[tuple[str, ...]] = ()
    """What is logged and analysed beside the state."""
    keep_gate: ClassVar[str | None] = None
    """The gate that is the fraction of the state kept at each step, if there is one."""
    recurrent_matrices: ClassVar[tuple[str, ...] | None] = None
    """What `model.recurrent_dropout` drops from. By default, every matrix of a product in `step`."""

    @property
    def state_shapes(self) -> dict[str, Shape]:
        """Each part's shape without the lanes, by its name. Put a matrix's heads first: each is logged by its size."""
        return dict.fromkeys(self.state_names, (self.size,))

    @property
    def size_multiple(self) -> int:
        """What `size` must be a multiple of, such as the number of heads."""
        return 1

    @abstractmethod
    def weights(self, inputs: int) -> dict[str, Weight]:
        """Declare the weights, by name.

        Args:
            inputs: The numbers that the cell reads at each step, F.

        Returns:
            Among them `weight_input` [F,G] and `bias_input` [G], unless the cell has its own `project`. It may
            declare `convolution` [taps,C] itself, which then covers the first C of the channels that `expand` gives.
        """

    def expand(self, inputs_NF: Tensor, product: Product) -> Tensor:
        """What comes before the convolution, for each row alone. By default that reads the inputs as they are."""
        return inputs_NF

    def project(self, inputs_NF: Tensor, product: Product) -> Tensor:
        """Do the part of a step that needs no state, for all N steps of a window at once.

        Args:
            inputs_NF: A row for each step of each lane, after `expand` and the convolution. Treat each alone.
            product: As in `step`.

        Returns:
            [N,G], whose rows `step` gets.
        """
        return product("weight_input", inputs_NF, "bias_input")

    @abstractmethod
    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        """Advance one step. It may not draw random numbers or mix lanes.

        Args:
            projected_BG: This step's projected input, for B lanes.
            state: [B,...] for each of `state_shapes`.
            product: Multiplies by the cell's matrices, and reads its other weights.

        Returns:
            The [B,H] output, the next state and each of `gate_names`: [B,H], or [B,heads].
        """

    def window(
        self, projected_TBG: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor, product: Product
    ) -> tuple[Tensor, State]:
        """Optional: what T calls of `step` compute, all at once. Training and scoring then take this form.

        Args:
            projected_TBG: Each step's projected input.
            state: The state before the window.
            valid_TB: False on padding, which leaves the state as it is, and whose output is never read.
            resets_TB: True where the state becomes zeros before the step.
            product: As in `step`.

        Returns:
            The [T,B,H] outputs, and the state after the window.
        """
        raise NotImplementedError
