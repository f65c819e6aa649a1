"""A model's three parts and the shapes of its weights, before anything is allocated."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqexp.data.encoding import Encoding
from seqexp.errors import UserError
from seqexp.nn.block import Block
from seqexp.nn.blocks import Plain
from seqexp.nn.cell import Cell, Weight
from seqexp.nn.head import Head
from seqexp.nn.heads import Auto
from seqexp.nn.inputs import Inputs, default_inputs
from seqexp.nn.norms import Norm
from seqexp.nn.passes import BACKWARD
from seqexp.nn.pooling import Pooling, pooling_kind
from seqexp.nn.recurrence import cell_weights
from seqexp.nn.settings import ModelSettings

MakeCell = Callable[[int], Cell]
FINAL = "final"
"""Begins the names of the final norm's weights."""


@dataclass
class Architecture:
    """Inputs, blocks and a head, for data of this `encoding`. A `make_` function takes what its part is given."""

    settings: ModelSettings
    make_cell: MakeCell | Sequence[MakeCell]
    """One for all layers, or several, which the layers take in turn."""
    encoding: Encoding
    learned_initial: bool = False
    make_block: Callable[..., Block] = Plain
    make_head: Callable[..., Head] = Auto
    make_inputs: Callable[[Encoding, ModelSettings], Inputs] = default_inputs
    default_head: type[Head] | None = None
    """What `head=auto` tries first."""

    def __post_init__(self) -> None:
        settings = self.settings
        sizes = settings.widths
        self.inputs = self.make_inputs(self.encoding, settings)
        encoding = self.inputs.lane_encoding
        self.layout: dict[str, Weight] = {}
        """Every weight, by name."""
        self.blocks: dict[str, Block] = {}
        self.cells: dict[str, Cell] = {}
        """By the name of its layer, and a backward one as in `layer0_backward`."""
        pooling = pooling_kind(settings, encoding)
        width = self.inputs.width
        self._declare("", self.inputs.weights(), width)
        for layer, size in enumerate(sizes):
            name = f"layer{layer}"
            summarises = encoding.last_only and pooling == "last" and layer == len(sizes) - 1
            first_inputs = self.inputs.width if layer else None
            block = self.make_block(inputs=width, size=size, summarises=summarises, first_inputs=first_inputs)
            self.blocks[name] = block
            for own in [name] if block.causal else [name, name + BACKWARD]:
                self.cells[own] = self._cell(layer, size)
                self._declare(f"{own}/", self._cell_weights(self.cells[own], block.cell_inputs), size)
            self._declare(f"{name}/", block.weights(), size)
            width = block.outputs
        if settings.recurrent_dropout and all(cell.recurrent_matrices == () for cell in self.cells.values()):
            name = type(self.cells["layer0"]).__name__
            raise UserError(f"The cell {name} has no recurrent matrix to drop from. Set model.recurrent_dropout=0.")
        self.final_norm = self._final_norm(block)
        if self.final_norm:
            self._declare(f"{FINAL}/", self.final_norm.weights(width, settings.final_gain), width)
        self.pooling = None if pooling == "last" else Pooling(pooling, width)
        head = self.make_head(inputs=width, encoding=encoding, settings=settings)
        self.head = head.resolve(self.default_head) if isinstance(head, Auto) else head
        self.head.check()
        self.readout = self.inputs.readout(self.head)
        self.head = self.readout.head  # which also reads any outputs that the readout adds
        self._declare("head/", self.readout.layout(), width)
        self.causal = all(block.causal for block in self.blocks.values())
        if not self.causal and (encoding.horizon or encoding.predicts == "tokens"):
            raise UserError(
                f"{self.block_name} reads the later steps, which are the very targets of task={encoding.task}. "
                "Use block=plain or block=residual."
            )

    @property
    def parameters(self) -> int:
        """The count of its weights."""
        return sum(math.prod(weight.shape) for weight in self.layout.values())

    @property
    def head_size(self) -> int:
        """The weights in the head's product, tied or not."""
        return self.head.inputs * self.head.width

    @property
    def block_name(self) -> str:
        """The block as a message names it."""
        return f"block={type(self.blocks['layer0']).__name__.lower()}"

    def nearest(self, parameters: int) -> Architecture:
        """This, with the widths that come nearest to so many weights. Unequal ones keep their proportions."""
        hidden = self.settings.hidden
        multiple = math.lcm(*(cell.size_multiple for cell in self.cells.values()))

        def scaled(count: int) -> Architecture:
            widths: int | list[int] = count * multiple
            if not isinstance(hidden, int):
                widths = [max(round(size * count / hidden[0]), 1) * multiple for size in hidden]
            return replace(self, settings=replace(self.settings, hidden=widths))

        most = 1
        while most < parameters and scaled(most).parameters < parameters:
            most *= 2
        above = bisect_left(range(most), parameters, lo=1, key=lambda count: scaled(count).parameters)
        candidates = scaled(max(above - 1, 1)), scaled(above)
        return min(candidates, key=lambda candidate: abs(candidate.parameters - parameters))

    def _cell(self, layer: int, size: int) -> Cell:
        makers = self.make_cell if isinstance(self.make_cell, Sequence) else [self.make_cell]
        cell = makers[layer % len(makers)](size)
        if spare := size % cell.size_multiple:
            wider = size + cell.size_multiple - spare
            if self.settings.parameters:  # `nearest` has yet to choose the width
                return makers[layer % len(makers)](wider)
            raise UserError(
                f"model.hidden={size}: the cell {type(cell).__name__} needs a multiple of {cell.size_multiple}, "
                f"such as {wider}."
            )
        return cell

    def _final_norm(self, last: Block) -> Norm | None:
        """Numbers get none by default: a norm would take away the size of the values, and bound the predictions."""
        kind = self.settings.final_norm
        if kind not in ("auto", "none"):
            return Norm(kind)
        if kind == "auto" and last.final_norm and self.encoding.predicts != "numbers":
            return Norm(last.final_norm)
        if self.settings.final_gain != 1:
            raise UserError("model.final_gain is for a final norm, and this model has none. Add model.final_norm=rms.")
        return None

    def _declare(self, prefix: str, weights: dict[str, Weight], width: int) -> None:
        for name, weight in weights.items():
            if prefix + name in self.layout:
                raise UserError(f"The block and its cell both declare a weight {name}. Rename one.")
            self.layout[prefix + name] = weight._replace(scale=weight.scale or self.settings.init_scale or width**-0.5)

    def _cell_weights(self, cell: Cell, inputs: int) -> dict[str, Weight]:
        name = type(cell).__name__
        own = cell_weights(cell, inputs)
        if type(cell).project is Cell.project and not own.keys() >= {"weight_input", "bias_input"}:
            raise UserError(f"{name}.weights must declare weight_input and bias_input, unless it has its own project.")
        learned = cell.state_shapes if self.learned_initial else {}
        return own | {f"initial_{part}": Weight((math.prod(shape),), np.zeros_like) for part, shape in learned.items()}
