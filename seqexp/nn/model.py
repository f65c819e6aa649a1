"""The model: an architecture with its weights, and the one layer loop. Its state belongs to the caller."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from seqexp.backend.precision import allow_tf32
from seqexp.backend.runtime import Tensor, start_quietly, tf
from seqexp.nn.architecture import FINAL, Architecture
from seqexp.nn.block import Layer
from seqexp.nn.capture import captured_widths
from seqexp.nn.cell import Cell
from seqexp.nn.head import Sums
from seqexp.nn.passes import ModelState, Pass, Steps, TrainingPass
from seqexp.nn.readout import Unrolled
from seqexp.nn.recurrence import Recurrence, cell_weights
from seqexp.nn.shapes import check_shape, naming_shape_errors

AnyPass = TypeVar("AnyPass", bound=Pass)


class Model:
    """Draws the weights of an `architecture` from `seed`."""

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        start_quietly()
        allow_tf32(False)
        self.architecture, self.encoding = architecture, architecture.encoding
        self.inputs, self.cells, self.head = architecture.inputs, architecture.cells, architecture.head
        rng = np.random.default_rng(seed)
        self.weights = {name: tf.Variable(weight.draw(rng), name=name) for name, weight in architecture.layout.items()}
        self.head_weights = {name.removeprefix("head/"): weight for name, weight in self.weights.items()}
        self.recurrences = {name: self._recurrence(name, cell) for name, cell in self.cells.items()}
        self.captured_widths = {
            f"{layer}/{name}": width
            for layer, cell in self.cells.items()
            for name, width in captured_widths(cell).items()
        }
        """The numbers that a step gives of each layer's gates and state, as in `layer0/update`."""

    def begin(self, kind: type[AnyPass], steps: Steps, state: ModelState, **options: Any) -> AnyPass:
        """A pass of this `kind` over one window, for `unroll`."""
        tied = self.architecture.settings.tied
        return kind(weights=self.weights, recurrences=self.recurrences, steps=steps, state=state, tied=tied, **options)

    @naming_shape_errors()
    def unroll(self, run: Pass) -> Unrolled:
        """The layer loop of training, inference and export."""
        hidden = self.inputs(run)
        run.first_inputs = run.undropped(hidden)
        for name, block in self.architecture.blocks.items():
            hidden = block(hidden, Layer(run, name))
            if tf.is_tensor(hidden):  # an ONNX graph's are names
                check_shape(block, "__call__", "outputs", hidden, (*run.steps.valid.shape, block.outputs))
        if norm := self.architecture.final_norm:  # after a dropout, it would have another scale in training
            hidden = run.before_dropout(partial(norm, layer=Layer(run, FINAL)), hidden)
        if pooling := self.architecture.pooling:
            hidden = run.before_dropout(partial(pooling, run=run), hidden)
        return Unrolled(hidden, run.state, run.gates, run.frame)

    @naming_shape_errors()
    def outputs(self, unrolled: Unrolled) -> Tensor:
        """The head's [T,B,K] logits, or standardised numbers."""
        return self.architecture.readout.outputs(unrolled, self.head_weights)

    @naming_shape_errors()
    def sums(self, unrolled: Unrolled, targets: Tensor, scored_TB: Tensor) -> Sums:
        """The head's sums over a window's scored steps."""
        return self.architecture.readout.sums(unrolled, self.head_weights, targets, scored_TB)

    @naming_shape_errors()
    def training_loss(
        self, unrolled: Unrolled, targets: Tensor, scored_TB: Tensor, run: TrainingPass
    ) -> tuple[Tensor, Sums]:
        """What training minimises, and the sums that it reports."""
        return self.architecture.readout.training_loss(unrolled, self.head_weights, targets, scored_TB, run)

    def get_weights(self) -> dict[str, np.ndarray]:
        """A copy of every weight."""
        return {name: weight.numpy() for name, weight in self.weights.items()}

    def set_weights(self, values: Mapping[str, np.ndarray]) -> None:
        """Take every weight from `values`."""
        for name, weight in self.weights.items():
            weight.assign(values[name])

    def initial_state(self, lanes: int) -> ModelState:
        """The state at a sequence's start, in each lane."""
        state = self.inputs.initial_state(lanes)
        for name, own in self.recurrences.items():
            for part, shape in own.shapes.items():
                first = own.learned[part] if part in own.learned else tf.zeros(math.prod(shape))
                state = state | {f"{name}/{part}": tf.tile(first[None], (lanes, 1))}
        pooling = self.architecture.pooling
        return state | pooling.initial_state(lanes) if pooling else state

    @property
    def state_size(self) -> int:
        """The numbers that one lane carries."""
        return sum(part.shape[1] for part in self.initial_state(1).values())

    def as_state(self, arrays: Mapping[str, np.ndarray]) -> ModelState:
        """The state that `arrays` hold, among other things."""
        return {name: tf.constant(arrays[name], tf.float32) for name in self.initial_state(1)}

    def _recurrence(self, name: str, cell: Cell) -> Recurrence:
        learned = cell.state_shapes if self.architecture.learned_initial else ()
        weights = {own: self.weights[f"{name}/{own}"] for own in cell_weights(cell, 1)}
        return Recurrence(cell, weights, {part: self.weights[f"{name}/initial_{part}"] for part in learned})
