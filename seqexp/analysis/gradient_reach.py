"""What truncation costs, as two curves: how far back the gradient reaches, and how much context the model uses.

The model is run one step at a time, so that the state between any two steps is at hand, whatever its blocks and cells.
Few lanes of a large state, such as attention's, fit in memory that way. Such a model's scores come from whole windows,
and its gradients from a part of the sample.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from seqexp.analysis.excerpts import Excerpts, sample, stack
from seqexp.backend.graphs import Graph
from seqexp.backend.runtime import Tensor, tf
from seqexp.data.batching.strides import part
from seqexp.data.dataset import Sequence
from seqexp.data.window import Batch, Window
from seqexp.nn.cell import Product, State
from seqexp.nn.head import Metrics, Sums
from seqexp.nn.model import Model
from seqexp.nn.passes import ModelState, Pass, Steps
from seqexp.nn.readout import Unrolled
from seqexp.nn.recurrence import Recurrence
from seqexp.nn.scan.reference import Scanned, masked_step
from seqexp.tasks.task import Evaluator
from seqexp.training.metrics import Totals
from seqexp.training.scoring import Scorer

TARGETS = 1024
_MAX_LANES, _MAX_NUMBERS = 512, 1 << 24  # that are held at once
_WINDOW, _WINDOW_LANES = 32, 128
"""The windows of a model whose state is too large for `_FEW_LANES` single steps."""
_FEW_LANES = 32
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Curves:
    """Both curves, over one sample of targets."""

    sums: np.ndarray
    """For each lag from 1: the gradient's norm, summed over the targets."""
    counts: np.ndarray
    """For each lag: the targets that have a state so far back, with no reset in between."""
    scores: dict[int, Metrics]
    """The metrics at each context, in order. The last is the longest that any target has, and so is all."""

    @property
    def gradients(self) -> np.ndarray:
        """The mean norm at each lag."""
        return self.sums / self.counts

    def beyond(self, window: int) -> float:
        """The fraction of the summed norms that lies at states which no window of this length can change."""
        return float(self.sums[window - 1 :].sum() / self.sums.sum()) if self.sums.any() else 0.0


def measure(scorer: Scorer, sequences: list[Sequence], lags: int, seed: int = 0) -> Curves | None:
    """Measure up to `lags` steps back, for a causal model. Without any target there is nothing to measure."""
    model = scorer.model
    scorer = replace(scorer, lanes=1)  # never one sequence cut into lanes
    lags = min(lags, max(map(scorer.task.length, sequences)))
    lengths = {size for power in range(lags.bit_length()) for size in (1 << power, 3 << power)} | {scorer.window, lags}
    contexts = sorted(size for size in lengths if size <= lags)
    width = model.state_size + len(model.encoding.features)
    width += model.encoding.horizon * len(scorer.task.lane_encoding.features)
    step_lanes = min(max(_MAX_NUMBERS // (lags * width), 1), _MAX_LANES)
    by_windows = step_lanes < _FEW_LANES
    max_lanes = min(_WINDOW * step_lanes, _WINDOW_LANES) if by_windows else step_lanes

    drawn = sample(scorer, sequences, TARGETS, lags, seed)
    stepper = _Stepper(scorer)
    lanes = longest = 0
    sums, counts = np.zeros(lags), np.zeros(lags, int)
    scores = {size: _Score(Totals(), scorer.task.evaluator(model.head, sequences)) for size in (*contexts, None)}
    while group := list(islice(drawn, max_lanes)):
        lanes = lanes or len(group)
        trajectory = _Trajectory(stepper, group, lanes, _WINDOW if by_windows else 1)
        longest = max(longest, int(trajectory.ages.max()))
        for context, score in scores.items():
            score.add(trajectory.last, *trajectory.scored(context))
        if by_windows:
            spread = group[:: math.ceil(len(group) / step_lanes)]
            trajectory = _Trajectory(stepper, spread, min(lanes, step_lanes), 1)
        age_B = trajectory.ages
        for lag, norms_B in enumerate(trajectory.norms(min(lags, int(age_B.max()) - 1)), 1):
            sums[lag - 1] += norms_B[age_B > lag].sum()
            counts[lag - 1] += (age_B > lag).sum()
    if not longest:
        return None
    kept = {size: scores[size] for size in contexts if size < longest} | {longest: scores[None]}
    return Curves(sums[counts > 0], counts[counts > 0], {size: score.metrics(model) for size, score in kept.items()})


class _Score(NamedTuple):
    """What is added up at one context."""

    totals: Totals
    evaluator: Evaluator | None

    def add(self, window: Window, sums: Sums, outputs_TBK: Tensor) -> None:
        self.totals.add(sums, int(window.scored.sum()))
        if self.evaluator:
            self.evaluator.add(window, outputs_TBK.numpy()[window.scored])

    def metrics(self, model: Model) -> Metrics:
        return self.totals.metrics(model.head) | (self.evaluator.metrics() if self.evaluator else {})


class _OneStep(Pass):
    """For a window of one step. A loop around it would cost far more than the step, to trace and to run."""

    def _scan(self, own: Recurrence, inputs_TBF: Tensor, state: State, steps: Steps) -> Scanned:
        product = Product(tf.nest.map_structure(tf.convert_to_tensor, own.weights))
        projected_BG, valid_B = own.cell.project(inputs_TBF[0], product), steps.valid[0]
        step = masked_step(own.cell, projected_BG, state, own.initial(), valid_B, steps.resets[0], product)
        return Scanned(tf.where(valid_B[:, None], step.output, 0.0)[None], step.state, {})


class _Stepper:
    """One step of a model and its gradient, each traced once."""

    def __init__(self, scorer: Scorer) -> None:
        model = scorer.model
        self.scorer, self.model = scorer, model
        self.recurrent = [f"{name}/{part}" for name, own in model.recurrences.items() for part in own.shapes]
        methods: tuple[Any, ...] = self._advance, self._back, self._score, self._gradient
        self._step, self.back, self.score, self.loss_gradient = map(Graph, methods)

    def advance(self, batch: Batch, state: ModelState) -> ModelState:
        """The state after one step, or after a window."""
        if len(batch.resets) == 1:
            return self._step(Steps.of(*batch), state)
        return self.scorer.unroll(batch, state, gates=False).state

    def _unroll(self, steps: Steps, state: ModelState) -> Unrolled:
        return self.model.unroll(self.model.begin(_OneStep, steps, state))

    def _advance(self, steps: Steps, state: ModelState) -> ModelState:
        return self._unroll(steps, state).state

    def _score(self, steps: Steps, state: ModelState, targets: Tensor, scored_TB: Tensor) -> tuple[Sums, Tensor]:
        unrolled = self._unroll(steps, state)
        return self.model.sums(unrolled, targets, scored_TB), self.model.outputs(unrolled)

    def _gradient(self, steps: Steps, state: ModelState, targets: Tensor, scored_TB: Tensor) -> list[Tensor]:
        return self._by_state(lambda: self._score(steps, state, targets, scored_TB)[0]["loss"], state)

    def _back(self, steps: Steps, state: ModelState, d_after: list[Tensor]) -> list[Tensor]:
        return self._by_state(lambda: self._recurrent(self._advance(steps, state)), state, d_after)

    def _by_state(self, function: Any, state: ModelState, d_results: Any = None) -> list[Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self._recurrent(state))
            results = function()
        return tape.gradient(results, self._recurrent(state), d_results, unconnected_gradients="zero")

    def _recurrent(self, state: ModelState) -> list[Tensor]:
        return [state[name] for name in self.recurrent]


class _Trajectory:
    """Excerpts in windows of `length`, with the state before each. Lanes do not mix, so each has its own gradient."""

    def __init__(self, stepper: _Stepper, group: list[Excerpts], lanes: int, length: int) -> None:
        (window, resets), state, self.ages = stack(group, lanes, length)
        self.stepper, self.length, self.steps = stepper, length, len(resets)
        spans = [slice(start, start + length) for start in range(0, self.steps, length)]
        self.batches = [Batch(part(window, span), resets[span]) for span in spans]
        self.last = self.batches[-1].window
        self.states = [{name: tf.constant(values) for name, values in state.items()}]
        for batch in self.batches[:-1]:
            self.states.append(stepper.advance(batch, self.states[-1]))

    def norms(self, lags: int) -> list[np.ndarray]:
        """[B] for each lag from 1: the norm of the gradient with respect to the state so many windows back."""
        d_state = self._at_targets(self.stepper.loss_gradient, self.batches[-1], self.states[-1])
        norms = []
        for lag in range(1, lags + 1):
            if lag > 1:
                d_state = self.stepper.back(Steps.of(*self.batches[-lag]), self.states[-lag], d_state)
            with np.errstate(invalid="ignore"):
                norms_B = np.linalg.norm(np.hstack(d_state).astype(np.float64), axis=1)
            norms.append(np.nan_to_num(norms_B, nan=_FLOAT32_MAX, posinf=_FLOAT32_MAX))  # it has exploded
        return norms

    def scored(self, context: int | None) -> tuple[Sums, Tensor]:
        """The head's sums and outputs at the targets, with the state reset before the last `context` steps."""
        if context is None or context > self.steps:
            return self._at_targets(self.stepper.score, self.batches[-1], self.states[-1])
        first, step = divmod(self.steps - context, self.length)
        window, resets = self.batches[first]
        resets = resets.copy()
        resets[step] = window.valid[step]
        *before, last = Batch(window, resets), *self.batches[first + 1 :]
        state = self.states[first]
        for batch in before:
            state = self.stepper.advance(batch, state)
        return self._at_targets(self.stepper.score, last, state)

    def _at_targets(self, function: Graph, last: Batch, state: ModelState) -> Any:
        return function(Steps.of(*last), state, self.last.targets, self.last.scored)
