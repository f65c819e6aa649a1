"""Find out whether a part reads later steps or other lanes: change those, and watch its outputs.

A model that sees the future scores far too well, so each part of a user's is tried before training.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.errors import UserError
from seqexp.nn.block import Block, Layer
from seqexp.nn.head import Head
from seqexp.nn.model import Model
from seqexp.nn.passes import BACKWARD, Pass, Steps
from seqexp.nn.shapes import check_shape, is_users, naming_shape_errors

STEPS, LANES = 70, 2
"""More steps than a chunk of a window form has, and no multiple of one."""
_FEW_STEPS = 6
"""For a cell without a window form, whose loop is slow outside a graph."""
_ROUNDING = 1e-4
"""A change by less than this fraction of the largest output is no evidence."""
_FORMS_DIFFER = 1e-2
"""The same, between two forms of a cell, which sum in other orders."""


class Probe:
    """Tries a `function` from [T,B,F] to [T,B,N] on random inputs."""

    def __init__(self, function: Callable[[Tensor], Tensor], width: int, steps: int = STEPS, seed: int = 0) -> None:
        self.function, self.steps = function, steps
        rng = np.random.default_rng(seed)
        self.inputs = rng.standard_normal((steps, LANES, width), np.float32)
        self.others = rng.standard_normal((steps, LANES, width), np.float32) + 1
        self.outputs = np.asarray(function(tf.constant(self.inputs)))
        self.noise = self._change(self.inputs).max(initial=0)
        """What two calls differ by, if it draws random numbers."""

    def reads(self, changed: Any, watched: Any) -> bool:
        """Whether other inputs at the index `changed` give other outputs at the index `watched`."""
        inputs = self.inputs.copy()
        inputs[changed] = self.others[changed]
        largest = np.abs(self.outputs[np.isfinite(self.outputs)]).max(initial=0)
        return bool(self._change(inputs)[watched].max(initial=0) > _ROUNDING * largest + 3 * self.noise)

    def sees_the_future(self) -> bool:
        """Whether a step's outputs depend on a later step's inputs."""
        return any(self.reads(np.s_[cut:], np.s_[:cut]) for cut in (1, self.steps // 2, self.steps - 1))

    def mixes_lanes(self) -> bool:
        """Whether a lane's outputs depend on the other's inputs."""
        return self.reads(np.s_[:, 0], np.s_[:, 1]) or self.reads(np.s_[:, 1], np.s_[:, 0])

    def _change(self, inputs: np.ndarray) -> np.ndarray:
        outputs = np.asarray(self.function(tf.constant(inputs)))
        both_finite = np.isfinite(outputs) & np.isfinite(self.outputs)
        return np.abs(np.where(both_finite, outputs, 0) - np.where(both_finite, self.outputs, 0))


class Perturbed(Mapping[str, Tensor]):
    """The `weights` with noise, for one that starts at 0 would hide what it multiplies. `read` has those asked for."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        self.weights, self.rng = weights, np.random.default_rng(0)
        self.read: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.read:
            weight = np.asarray(self.weights[name])
            spread = 0.3 / max((1, *weight.shape)) ** 0.5
            self.read[name] = tf.constant(weight + np.float32(spread) * self.rng.standard_normal(weight.shape, "f"))
        return self.read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.weights)

    def __len__(self) -> int:
        return len(self.weights)


@dataclass(kw_only=True)
class BlockPass(Pass):
    """For a block alone. What stands in for its cell treats each step alone, so any mixing is the block's own."""

    size: int
    scanned: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)
    """The name and the inputs' shape of each scan."""

    @classmethod
    def of(cls, block: Block, weights: Mapping[str, Tensor], valid: np.ndarray | None = None) -> BlockPass:
        """A pass over `STEPS` steps."""
        return cls(weights=weights, recurrences={}, steps=_steps(STEPS, valid), state={}, size=block.size)

    def through(self, block: Block, name: str, inputs_TBF: Tensor) -> Tensor:
        """The outputs of the block, as the layer `name`."""
        is_first = block.first_inputs is None
        self.first_inputs = inputs_TBF if is_first else self._stand_in(inputs_TBF, block.first_inputs or 0)
        return block(inputs_TBF, Layer(self, name))

    def scan(self, name: str, inputs_TBF: Tensor) -> Tensor:
        self.scanned.append((name, tuple(inputs_TBF.shape)))
        return self._stand_in(inputs_TBF, self.size)

    def _stand_in(self, inputs_TBF: Tensor, outputs: int) -> Tensor:
        width = inputs_TBF.shape[-1]
        matrix_FH = np.random.default_rng(0).standard_normal((width, outputs), np.float32) / max(width, 1) ** 0.5
        return tf.tanh(self.multiplied(inputs_TBF, matrix_FH))


@naming_shape_errors()
def refuse_leaks(model: Model) -> None:
    """Refuse a user's block, cell or head that sees the future or mixes lanes. Built-in parts are not run."""
    architecture = model.architecture
    for name, block in architecture.blocks.items():
        if is_users(block):
            cure = "Beside layer.scan, a block must treat each step of each lane alone."
            _refuse("block", block, _block_probe(model, name), block.causal, cure)
    for name, cell in model.cells.items():
        if is_users(cell) and not name.endswith(BACKWARD):
            cure = "Its expand, project and step must treat each row alone, and a window must equal the steps."
            _refuse("cell", cell, _cell_probe(model, name), True, f"{cure} seqexp.testing.check_cell tests that.")
            if model.recurrences[name].by_windows and not _window_equals_steps(model, name):
                raise UserError(
                    f"The window form of the cell {type(cell).__name__} does not compute what its step does, so its "
                    "scores would be wrong. It must begin from the state, zero it at each reset, hold it on padding, "
                    "and return it. seqexp.testing.check_cell says where the two differ."
                )
    if is_users(model.head):
        weights = Perturbed(model.head_weights)
        probe = Probe(lambda hidden_TBH: model.head.outputs(hidden_TBH, weights), model.head.inputs)
        cure = "Its outputs must treat each step of each lane alone. To pool over a sequence, use model.pooling."
        _refuse("head", model.head, probe, architecture.causal, cure)
        if model.head.predicts == "tokens":
            _refuse_ignored_keys(model.head, reads_embedding="embedding" in weights.read)


def _refuse(kind: str, part: Any, probe: Probe, causal: bool, cure: str) -> None:
    if causal and probe.sees_the_future():
        problem = "sees the future: its output at a step changes with the inputs of later steps"
    elif probe.mixes_lanes():
        problem = "mixes lanes: its output for one sequence changes with the others in the batch"
    else:
        return
    raise UserError(f"The {kind} {type(part).__name__} {problem}, so its scores would be wrong. {cure}")


def _refuse_ignored_keys(head: Head, reads_embedding: bool) -> None:
    name, settings = type(head).__name__, head.settings
    if settings.tied and not reads_embedding:
        raise UserError(
            f'model.tied=true: the head {name} never reads weights["embedding"]. Set model.tied=false, or subclass '
            "seqexp.nn.heads.Tokens, which ties it."
        )
    if settings.sampled_words and not head.samples_words:
        raise UserError(
            f"model.sampled_words={settings.sampled_words}: the head {name} has its own outputs or loss, which the "
            "sampled softmax cannot follow. Set model.sampled_words=null."
        )


def _block_probe(model: Model, name: str) -> Probe:
    block, weights = model.architecture.blocks[name], Perturbed(model.weights)

    def outputs(inputs_TBF: Tensor) -> Tensor:
        outputs_TBH = BlockPass.of(block, weights).through(block, name, inputs_TBF)
        check_shape(block, "__call__", "outputs", outputs_TBH, (STEPS, LANES, block.outputs))
        return outputs_TBH

    return Probe(outputs, block.inputs)


def _cell_probe(model: Model, name: str) -> Probe:
    """Of the form that training takes."""
    recurrence = model.recurrences[name]
    recurrences = {name: recurrence._replace(weights=dict(Perturbed(recurrence.weights)))}
    count = STEPS if recurrence.by_windows else _FEW_STEPS
    steps, state = _steps(count), model.initial_state(LANES)

    def outputs(inputs_TBF: Tensor) -> Tensor:
        return Pass(weights={}, recurrences=recurrences, steps=steps, state=state, captures=False).scan(
            name, inputs_TBF
        )

    return Probe(outputs, model.architecture.blocks[name].cell_inputs, count)


def _window_equals_steps(model: Model, name: str) -> bool:
    """Over a window in which one lane has a reset, and the other ends in padding."""
    recurrence = model.recurrences[name]
    recurrences = {name: recurrence._replace(weights=dict(Perturbed(recurrence.weights)))}
    valid_TB, resets_TB = np.ones((STEPS, LANES), bool), np.zeros((STEPS, LANES), bool)
    resets_TB[STEPS // 2 + 3, 0], valid_TB[-5:, 1] = True, False
    steps = Steps(None, tf.constant(valid_TB), tf.constant(resets_TB))
    shape = STEPS, LANES, model.architecture.blocks[name].cell_inputs
    inputs_TBF = tf.constant(np.random.default_rng(0).standard_normal(shape, np.float32))

    def results(by_steps: bool) -> list[np.ndarray]:
        run = Pass(
            weights={}, recurrences=recurrences, steps=steps, state=model.initial_state(LANES), captures=by_steps
        )
        return [run.scan(name, inputs_TBF).numpy()[valid_TB], *map(np.asarray, run.state.values())]

    pairs = zip(results(by_steps=False), results(by_steps=True), strict=True)
    return not any(np.abs(found - defined).max() > _FORMS_DIFFER * np.abs(defined).max() for found, defined in pairs)


def _steps(count: int, valid: np.ndarray | None = None) -> Steps:
    valid = np.ones((count, LANES), bool) if valid is None else valid
    return Steps(None, tf.constant(valid), tf.zeros((count, LANES), bool))
