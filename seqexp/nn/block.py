"""What a block is: one layer of the model, around a cell."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from seqexp.backend.runtime import Tensor
from seqexp.errors import UserError
from seqexp.nn.cell import Weight
from seqexp.nn.passes import BACKWARD, Pass


class Layer(NamedTuple):
    """A block's way to its cell and its weights, the same in training, inference and export."""

    run: Pass
    name: str

    def scan(self, inputs_TBF: Tensor, backward: bool = False) -> Tensor:
        """Run the cell over the window, from its carried state and with its masks and resets. Call it once.

        Args:
            inputs_TBF: `cell_inputs` numbers at each step.
            backward: Run the second cell of a block that is not `causal`, from each sequence's last real step.

        Returns:
            [T,B,H]. What stands on padding means nothing.
        """
        return self.run.scan(self.name + BACKWARD if backward else self.name, inputs_TBF)

    @property
    def first_inputs(self) -> Tensor:
        """What the first block read, such as the tokens' embeddings, before `model.dropout`."""
        return self.run.first_inputs

    def weight(self, name: str) -> Tensor:
        """Read one of the weights that the block declared."""
        return self.run.weights[f"{self.name}/{name}"]

    def dense(self, name: str, values_TBN: Tensor) -> Tensor:
        """Apply the linear map that `dense(name, N, M)` declared. Returns [T,B,M]."""
        return self.run.multiplied(values_TBN, self.weight(f"{name}_weight")) + self.weight(f"{name}_bias")

    def drop(self, values_TBN: Tensor) -> Tensor:
        """Apply `model.dropout`, in training alone."""
        return self.run.drop(values_TBN)

    def add_loss(self, name: str, values_TB: Tensor) -> None:
        """Add a further loss to each real step's, in training alone. Its mean is logged as `train/NAME_loss`.

        Args:
            name: Of letters, digits and underscores. Losses of one name are summed, over the layers too.
            values_TB: A number for each step of each lane, with any coefficient already in it.
        """
        if not (name.isascii() and name.isidentifier()):
            raise UserError(f'layer.add_loss("{name}"): make the name of letters, digits and underscores.')
        if values_TB.shape.rank != 2 or not values_TB.shape.is_compatible_with(self.run.steps.valid.shape):
            raise UserError(
                f'layer.add_loss("{name}") has values of shape {values_TB.shape.as_list()}, and needs [steps, lanes], '
                "so that padding can be left out. Reduce over the last axis alone."
            )
        self.run.add_loss(name, values_TB)


def dense(name: str, inputs: int, outputs: int) -> dict[str, Weight]:
    """Declare the matrix and the bias of a linear map, for `Layer.dense`. They start within ±1/√inputs."""
    bound = inputs**-0.5
    return {f"{name}_weight": Weight((inputs, outputs), scale=bound), f"{name}_bias": Weight((outputs,), scale=bound)}


@dataclass(frozen=True, kw_only=True)
class Block(ABC):
    """One layer around a cell. Subclass it for a layer of your own, and choose that with `block=`.

    Further dataclass fields become config keys. All that it does beside `Layer.scan` must treat each step alone.

    Args:
        inputs: The numbers that it reads at each step, F.
        size: The units of its cell, H.
        summarises: It is the last block, and only a sequence's last step is scored.
        first_inputs: The width of `Layer.first_inputs`, or None if this is the first block.
    """

    inputs: int
    size: int
    summarises: bool = False
    first_inputs: int | None = None

    causal: ClassVar[bool] = True
    """If not, it has a second cell that reads backwards, and a window holds whole sequences from its first step."""

    @property
    def cell_inputs(self) -> int:
        """The numbers that its cell reads at each step."""
        return self.inputs

    @property
    def outputs(self) -> int:
        """The numbers that it gives at each step."""
        return self.size

    @property
    def final_norm(self) -> Literal["layer", "rms"] | None:
        """The norm that a stack of these blocks needs after the last one, for `model.final_norm=auto`."""
        return None

    def weights(self) -> dict[str, Weight]:
        """Declare its weights beside the cell's, by name."""
        return {}

    @abstractmethod
    def __call__(self, inputs_TBF: Tensor, layer: Layer) -> Tensor:
        """Compute the layer for a window.

        Args:
            inputs_TBF: T steps of B lanes.
            layer: Runs the cell, and holds the weights.

        Returns:
            [T,B,outputs].
        """
