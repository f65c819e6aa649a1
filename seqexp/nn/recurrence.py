"""A cell in its place in a model: all the weights and all the state of one layer's recurrence."""

from __future__ import annotations

from typing import NamedTuple

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, Product, Shape, State, Weight
from seqexp.nn.convolution import CONVOLUTION, past_shape


def cell_weights(cell: Cell, inputs: int) -> dict[str, Weight]:
    """What the cell declares, and its convolution's kernel unless that is among it."""
    weights = cell.weights(inputs)
    if cell.convolution and CONVOLUTION not in weights:
        return weights | {CONVOLUTION: _kernel(cell.convolution, _expanded_width(cell, inputs))}
    return {name: weight for name, weight in weights.items() if name != CONVOLUTION or weight.shape[0]}


def carried_shapes(cell: Cell, weights: dict[str, Weight] | dict[str, Tensor]) -> dict[str, Shape]:
    """The cell's state, and then its convolution's."""
    past = {CONVOLUTION: past_shape(tuple(weights[CONVOLUTION].shape))} if cell.convolution else {}
    return cell.state_shapes | past


def has_window(cell: Cell) -> bool:
    """Whether the cell has a window form of its own step. One that it inherits does not hold for a changed step."""
    owner = next(kind for kind in type(cell).__mro__ if vars(kind).keys() & {"step", "window"})
    return vars(owner).get("window", Cell.window) is not Cell.window


class Recurrence(NamedTuple):
    """A cell with its weights."""

    cell: Cell
    weights: dict[str, Tensor]
    """Under the names that the cell gave them."""
    learned: dict[str, Tensor]
    """The parts of the initial state that are weights, flat."""

    @property
    def shapes(self) -> dict[str, Shape]:
        """Each part of what a lane carries."""
        return carried_shapes(self.cell, self.weights)

    @property
    def by_windows(self) -> bool:
        """Whether the window form can serve. It resets to zeros."""
        return has_window(self.cell) and not self.learned

    def initial(self) -> State:
        """What a reset gives to each part of the cell's own state, without the lanes."""
        return tuple(
            tf.reshape(self.learned[name], shape) if name in self.learned else tf.zeros(shape)
            for name, shape in self.cell.state_shapes.items()
        )


def _expanded_width(cell: Cell, inputs: int) -> int:
    if type(cell).expand is Cell.expand:  # so that a model is sized without TensorFlow
        return inputs
    product = Product({name: tf.zeros(weight.shape) for name, weight in cell.weights(inputs).items()})
    return cell.expand(tf.zeros((1, inputs)), product).shape[1]


def _kernel(taps: int, channels: int) -> Weight:
    return Weight((taps, channels), scale=taps**-0.5)
