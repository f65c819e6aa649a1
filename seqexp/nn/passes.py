"""The back ends of the layer loop. A pass takes one window through the model, and says how each operation is done."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from seqexp.backend.compile_cache import cached
from seqexp.backend.runtime import Tensor, tf
from seqexp.data.window import SeriesWindow, Window
from seqexp.nn.cell import Cell, Product, State
from seqexp.nn.cells import Attention
from seqexp.nn.convolution import CONVOLUTION, convolve
from seqexp.nn.products import Multiply, flat, like_window, masked_rows, matmul
from seqexp.nn.recurrence import Recurrence
from seqexp.nn.scan.native.scan import NativeScan, why_unsupported
from seqexp.nn.scan.reference import Scanned, compiled_scan, scan
from seqexp.nn.scan.window import WindowScan, compiled_convolve
from seqexp.nn.scan.xla import Projector, XlaScan
from seqexp.nn.settings import ModelSettings

BACKWARD = "_backward"
"""Ends the name of a recurrence that reads each sequence from its last step."""
_DRAWS = 1 << 16

ModelState = dict[str, Tensor]
"""[B,N] for each part of each layer's state, as in `layer0/hidden`, and for what the inputs keep.

Only a cell sees its state's own shapes, so whatever carries or stores a state needs to know nothing of them.
"""


class Steps(NamedTuple):
    """What the model reads of a window."""

    inputs: Tensor
    """[T,B] token ids, or [T,B,F] standardised numbers."""
    valid: Tensor
    resets: Tensor
    fresh: Tensor = ()
    """As in a `SeriesWindow`, and like `future` empty where that has none."""
    future: Tensor = ()

    @classmethod
    def of(cls, window: Window, resets: Any) -> Steps:
        """Those of an encoded window, still as arrays."""
        steps = cls(window.inputs, window.valid, resets)
        if isinstance(window, SeriesWindow):
            return steps._replace(fresh=window.fresh, future=() if window.future is None else window.future)
        return steps

    def reversed(self) -> Steps:
        """The masks of the window read backwards, with a reset at each sequence's last step."""
        valid, resets = tf.reverse(self.valid, [0]), tf.reverse(self.resets, [0])
        after_gap = tf.concat([tf.ones_like(valid[:1]), ~valid[:-1] | resets[:-1]], 0)
        return self._replace(valid=valid, resets=valid & after_gap)


class Lanes:
    """All the lanes of a batch. A replica, which holds only some of them, has a subclass."""

    def drawn(self, draw: Callable[[Any], Tensor], shape: Any, axis: int) -> Tensor:
        """These lanes' part of what `draw` gives for the whole batch. It has this `shape`, with the lanes on `axis`."""
        return draw(shape)

    def mean(self, values_BK: Tensor) -> Tensor:
        """The mean over every lane of the batch. It is not for differentiating."""
        return tf.reduce_mean(values_BK, 0)


@dataclass(kw_only=True)
class Pass:
    """The model as it is after training. Unless it is `compiled`, T and B may be unknown, as an export needs."""

    weights: Mapping[str, Tensor]
    recurrences: Mapping[str, Recurrence]
    steps: Steps
    state: ModelState
    """Each scan puts its last state in the place of its first."""
    multiply: Multiply = matmul
    compiled: bool = False
    native: bool = False
    """Use the native scan for each cell that allows it, and not XLA. Its products are always plain float32 ones."""
    precision: str = "float32"
    """Of training's large products."""
    captures: bool = True
    """Whether `gates` is needed. If not, a cell's window form can serve."""
    gates: dict[str, Tensor] = field(default_factory=dict)
    first_inputs: Tensor = None
    """What the first block read, before any dropout."""
    latest: Tensor = None
    """The outputs of the last scan. Attention after another cell does not count, for it has no state to keep slow."""
    frame: Any = ()
    """What the inputs hand past the layers."""
    tied: bool = False
    """Whether the head reads the embedding too."""

    def masked(self, inputs: Tensor) -> Tensor:
        """[T,B] ids or [T,B,F] numbers, with zeros for whatever stood on padding."""
        valid = self.steps.valid
        return tf.where(valid if inputs.shape.rank == 2 else valid[..., None], inputs, tf.zeros((), inputs.dtype))

    def lookup(self, name: str, ids_TB: Tensor) -> Tensor:
        """Each id's row of the embedding `name`."""
        table = self.weights[name]
        # After a gather from a variable itself, TensorFlow copies all of it at each other read, such as the head's.
        return tf.gather(tf.convert_to_tensor(table) if self.tied else table, ids_TB)

    def drop(self, values_TBN: Tensor) -> Tensor:
        """Dropout, which only training has."""
        return values_TBN

    def undropped(self, values_TBN: Tensor) -> Tensor:
        """What these values were before the dropout that gave them, if one did."""
        return values_TBN

    def before_dropout(self, function: Callable[[Tensor], Tensor], values_TBN: Tensor) -> Tensor:
        """Apply `function` ahead of the dropout that gave these values, if one did."""
        whole_TBN = self.undropped(values_TBN)
        return function(values_TBN) if whole_TBN is values_TBN else self.drop(function(whole_TBN))

    def add_loss(self, name: str, values_TB: Tensor) -> None:
        """A block's further loss, which only training has."""

    def multiplied(self, values_TBN: Tensor, matrix_NM: Tensor) -> Tensor:
        """Each step's product with a matrix."""
        return like_window(self.multiply(flat(values_TBN), matrix_NM), values_TBN)

    def scan(self, name: str, inputs_TBF: Tensor) -> Tensor:
        """Run the recurrence `name` over the window. Returns its [T,B,H] outputs."""
        recurrence = self.recurrences[name]
        backward = name.endswith(BACKWARD)
        in_order: Any = partial(tf.reverse, axis=[0]) if backward else lambda values: values
        shapes = {f"{name}/{part}": shape for part, shape in recurrence.shapes.items()}
        steps = self.steps.reversed() if backward else self.steps
        first = tuple(_reshaped(self.state[key], shape) for key, shape in shapes.items())
        by_windows = recurrence.by_windows and not self.captures and inputs_TBF.shape[0] != 1
        run = self._by_windows if by_windows else self._by_steps
        outputs_TBH, last, gates = run(recurrence, in_order(inputs_TBF), first, steps)
        after = zip(shapes, last, strict=True)
        self.state = self.state | {key: _reshaped(part, self.state[key].shape[1:]) for key, part in after}
        self.gates |= {f"{name}/{gate}": in_order(values) for gate, values in gates.items()}
        outputs_TBH = in_order(outputs_TBH)
        if self.latest is None or not isinstance(recurrence.cell, Attention):
            self.latest = outputs_TBH
        return outputs_TBH

    def _by_windows(self, recurrence: Recurrence, inputs_TBF: Tensor, state: State, steps: Steps) -> Scanned:
        run = cached(WindowScan, recurrence.cell, self.precision, self.compiled)
        return Scanned(*run(self._weights(recurrence), inputs_TBF, state, steps.valid, steps.resets), {})

    def _by_steps(self, recurrence: Recurrence, inputs_TBF: Tensor, state: State, steps: Steps) -> Scanned:
        cell = recurrence.cell
        if type(cell).expand is not Cell.expand:
            inputs_TBF = like_window(cell.expand(flat(inputs_TBF), self._product(recurrence.weights)), inputs_TBF)
        if not cell.convolution:
            return self._scan(recurrence, inputs_TBF, state, steps)
        kernel_KC = tf.convert_to_tensor(recurrence.weights[CONVOLUTION])
        run = compiled_convolve if self.compiled and not self.captures else convolve
        inputs_TBF, past_BPC = run(inputs_TBF, kernel_KC, state[-1], steps.valid, steps.resets)
        scanned = self._scan(recurrence, inputs_TBF, state[:-1], steps)
        return scanned._replace(state=(*scanned.state, past_BPC))

    def _weights(self, recurrence: Recurrence) -> dict[str, Tensor]:
        return recurrence.weights

    def _product(self, weights: Mapping[str, Tensor]) -> Product:
        return Product(weights, self.multiply)

    def _scan(self, recurrence: Recurrence, inputs_TBF: Tensor, state: State, steps: Steps) -> Scanned:
        cell, multiply = recurrence.cell, self.multiply
        if self.native and not why_unsupported(cell):
            run = NativeScan(cell, bool(recurrence.learned)).for_inference(inputs_TBF)
        else:
            run = cached(compiled_scan, cell, multiply) if self.compiled else partial(scan, cell, multiply=multiply)
        weights, state = tf.nest.map_structure(tf.convert_to_tensor, (self._weights(recurrence), state))
        projected_TBG = like_window(cell.project(flat(inputs_TBF), Product(weights, multiply)), inputs_TBF)
        return run(weights, projected_TBG, state, recurrence.initial(), steps.valid, steps.resets)


@dataclass(kw_only=True)
class TrainingPass(Pass):
    """With a fast scan and dropout, under a `tape`. The pair `seed` decides every draw."""

    settings: ModelSettings
    tape: Any
    seed: Tensor
    compiled: bool = True
    captures: bool = False
    lanes: Lanes = field(default_factory=Lanes)
    looked_up: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """Each embedding's ids and rows. The gradient is taken to those rows, and not to the whole table."""
    draws: int = 0
    last_dropout: tuple[Tensor, Tensor] = (None, None)
    """What went into it, and what came out."""
    added_losses: dict[str, Tensor] = field(default_factory=dict)
    """[T,B], by name."""

    def masked(self, inputs: Tensor) -> Tensor:
        if inputs.shape.rank != 3 or not inputs.shape[-1]:
            return super().masked(inputs)
        return like_window(masked_rows(inputs, self.steps.valid), inputs)

    def lookup(self, name: str, ids_TB: Tensor) -> Tensor:
        with self.tape.stop_recording():
            rows_TBH = tf.gather(self.weights[name], ids_TB)
        self.tape.watch(rows_TBH)
        self.looked_up[name] = ids_TB, rows_TBH
        if rate := self.settings.embedding_dropout:
            rows_TBH *= tf.gather(self._mask((self.weights[name].shape[0], 1), rate), ids_TB)
        return self.drop(rows_TBH)

    def drop(self, values_TBN: Tensor) -> Tensor:
        rate = self.settings.dropout
        if not rate:
            return values_TBN
        shape, axis = (values_TBN.shape, 1) if self.settings.dropout_mask == "step" else (values_TBN.shape[1:], 0)
        dropped_TBN = values_TBN * self.lanes.drawn(partial(self._mask, rate=rate), shape, axis)
        self.last_dropout = values_TBN, dropped_TBN
        return dropped_TBN

    def undropped(self, values_TBN: Tensor) -> Tensor:
        whole_TBN, dropped_TBN = self.last_dropout
        return whole_TBN if values_TBN is dropped_TBN else values_TBN

    def add_loss(self, name: str, values_TB: Tensor) -> None:
        self.added_losses[name] = self.added_losses.get(name, 0.0) + values_TB

    def penalty(self, hidden_TBH: Tensor, counted_TB: Tensor = None) -> Tensor:
        """The penalties on the head's input and on the last cell's change, summed over the steps that count."""
        settings, steps = self.settings, self.steps
        penalty = tf.constant(0.0)
        counted_TB = steps.valid if counted_TB is None else counted_TB
        if settings.activation_penalty:
            penalty += settings.activation_penalty * _squares(hidden_TBH, counted_TB)
        if settings.slowness_penalty:
            continuing_TB = counted_TB[1:] & steps.valid[:-1] & ~steps.resets[1:]
            penalty += settings.slowness_penalty * _squares(self.latest[1:] - self.latest[:-1], continuing_TB)
        return penalty

    def seed_of(self, draw: int) -> Tensor:
        """The seed of one of the step's draws. Dropout counts up from 0, and the head down from -1."""
        return self.seed * [1, _DRAWS] + [0, draw % _DRAWS]

    def multiplied(self, values_TBN: Tensor, matrix_NM: Tensor) -> Tensor:
        return like_window(matmul(flat(values_TBN), matrix_NM, self.precision), values_TBN)

    def _weights(self, recurrence: Recurrence) -> dict[str, Tensor]:
        cell, weights = recurrence.cell, dict(recurrence.weights)
        if rate := self.settings.recurrent_dropout:
            for matrix in (
                self._xla(recurrence).matrices if cell.recurrent_matrices is None else cell.recurrent_matrices
            ):
                weights[matrix] = weights[matrix] * self._mask(weights[matrix].shape, rate)
        return weights

    def _product(self, weights: Mapping[str, Tensor]) -> Product:
        return Projector(weights, self.precision)

    def _scan(self, recurrence: Recurrence, inputs_TBF: Tensor, state: State, steps: Steps) -> Scanned:
        if not self.compiled:
            return super()._scan(recurrence, inputs_TBF, state, steps)._replace(gates={})
        cell, weights = recurrence.cell, self._weights(recurrence)
        is_native = self.native and not why_unsupported(cell)
        run = (
            NativeScan(cell, bool(recurrence.learned), precision=self.precision) if is_native else self._xla(recurrence)
        )
        return Scanned(*run(weights, inputs_TBF, state, recurrence.initial(), steps.valid, steps.resets), {})

    def _xla(self, recurrence: Recurrence) -> XlaScan:
        return cached(XlaScan, recurrence.cell, bool(recurrence.learned), self.precision)

    def _mask(self, shape: Any, rate: float) -> Tensor:
        self.draws += 1
        return tf.cast(tf.random.stateless_uniform(shape, self.seed_of(self.draws - 1)) >= rate, "float32") / (1 - rate)


def _reshaped(part: Tensor, shape: Any) -> Tensor:
    """A part of the state, in this shape for each lane."""
    return part if part.shape[1:] == shape else tf.reshape(part, (-1, *shape))


def _squares(values_TBH: Tensor, counted_TB: Tensor) -> Tensor:
    return tf.reduce_sum(tf.where(counted_TB, tf.reduce_mean(tf.square(values_TBH), -1), 0.0))
