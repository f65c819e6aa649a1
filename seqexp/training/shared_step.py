"""A training step on several workers. Each computes some of the lanes, and all make the same update.

The first worker runs the loop, and sends the others each step's windows. They need no data, and decide nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from seqexp.base import interrupts
from seqexp.base.messages import log
from seqexp.data.feed import Batch, TrainingBatch
from seqexp.data.strides import StridedBatch, each_field
from seqexp.errors import WorkerLost
from seqexp.nn.head import Sums
from seqexp.nn.lanes import Lanes
from seqexp.nn.passes import ModelState
from seqexp.nn.runtime import Tensor, tf
from seqexp.training.checkpoint import Arrays
from seqexp.training.shared_memory import SharedSums
from seqexp.training.step import Gradients, Stepped, TrainStep
from seqexp.training.team import Team

Summing = Callable[[Gradients, Any], tuple[Gradients, list[Any]]]
"""From this worker's gradients and a note, to their sums and every worker's note."""


@dataclass(frozen=True)
class OwnLanes(Lanes):
    """One worker's share of so many lanes. The shares differ by one lane at most."""

    team: Team
    total: int

    @property
    def span(self) -> slice:
        """Where they lie in the batch."""
        index, count = self.team.index, self.team.count
        return slice(self.total * index // count, self.total * (index + 1) // count)

    def drawn(self, draw: Callable[[Any], Tensor], shape: Any, axis: int) -> Tensor:
        return draw([*shape[:axis], self.total, *shape[axis + 1 :]])[(slice(None),) * axis + (self.span,)]

    def mean(self, values_BK: Tensor) -> Tensor:
        return self.team.summed(tf.stop_gradient(tf.reduce_sum(values_BK, 0))) / self.total

    def of(self, batch: Any) -> Any:
        """These lanes of a training batch."""
        own = Batch(each_field(lambda _, array: array[:, self.span], batch.window), batch.resets[:, self.span])
        if isinstance(batch, StridedBatch):
            return StridedBatch(*own, batch.new[:, self.span], self.of(batch.behind))
        return own


class Rows(NamedTuple):
    """An embedding's gradient as the rows that were looked up, with their repeats. That is far less to send."""

    ids_N: Tensor
    values_NH: Tensor


class Start(NamedTuple):
    """The first worker's order to build a step."""

    build: Callable[[Team], SharedStep]
    weights: Arrays
    slots: Arrays


class Learn(NamedTuple):
    """The first worker's order to make an update."""

    batches: list[TrainingBatch]
    state: Arrays | None
    """Of every lane; or None, and each worker goes on from its own."""
    step: int
    rate: float


class SharedStep(TrainStep):
    """One worker's part in the steps of a `team`. The other arguments are those of a `TrainStep`."""

    lanes: OwnLanes

    def __init__(self, team: Team, *given: Any, **keys: Any) -> None:
        super().__init__(*given, **keys)
        self.team, self.adds_gradients = team, True
        self._state: ModelState = {}
        self._sum: Summing | None = None

    def learn(self, order: Learn) -> Stepped:
        """Do this worker's part. The result is the whole batch's."""
        self.lanes = OwnLanes(self.team, order.batches[0].resets.shape[1])
        if order.state is not None:
            self._state = {name: tf.constant(part[self.lanes.span]) for name, part in order.state.items()}
        return super().__call__(order.batches, self._state, order.step, order.rate)

    def update(self, gradients: Gradients, rate: Tensor) -> Tensor:
        by_rows = super()._by_rows
        return super().update({name: by_rows(*d) if isinstance(d, Rows) else d for name, d in gradients.items()}, rate)

    def _by_rows(self, ids_N: Tensor, d_rows_NH: Tensor) -> Rows:
        return Rows(ids_N, d_rows_NH)

    def _own(self, batch: TrainingBatch) -> TrainingBatch:
        return self.lanes.of(batch)

    def _of_all_lanes(self, gradients: Gradients, state: ModelState, sums: Sums) -> tuple[Gradients, ModelState, Sums]:
        """No weight changes before all this has arrived, so a worker that is lost leaves the others at a whole step."""
        self._state = state
        rows = {name: d for name, d in gradients.items() if isinstance(d, Rows)}
        dense = {name: d for name, d in gradients.items() if name not in rows}
        note = _arrays((rows, state)), sums
        if dense:
            self._sum = self._sum or self._way_to_sum(dense)
            dense, notes = self._sum(dense, note)
        else:
            notes = self.team.exchanged(note)
        by_lanes, all_sums = zip(*notes, strict=True)
        rows, state = tf.nest.map_structure(lambda *parts: tf.constant(np.concatenate(parts)), *by_lanes)
        return dense | rows, state, {name: sum(one[name] for one in all_sums) for name in sums}

    def _way_to_sum(self, like: Gradients) -> Summing:
        in_memory = SharedSums.of(self.team, like)
        if not self.team.index:
            size, way = sum(4 * d.shape.num_elements() for d in like.values()), "memory" if in_memory else "the network"
            log.info(f"The {self.team.count} workers sum {size / 1e6:,.2f} MB of gradients an update, through {way}.")
        return in_memory or (lambda own, note: (self._run(self._over_the_network, own), self.team.exchanged(note)))

    def _over_the_network(self, gradients: Gradients) -> Gradients:
        return {name: self.team.summed(gradient) for name, gradient in gradients.items()}


class LeadingStep(SharedStep):
    """The first worker's, which the loop calls as it does any step. `build` is sent to the others, and makes theirs."""

    def __init__(self, team: Team, build: Callable[[Team], SharedStep], *given: Any, **keys: Any) -> None:
        super().__init__(team, *given, **keys)
        self._build = build
        self._last: ModelState | None = None

    def __call__(
        self, batches: TrainingBatch | list[TrainingBatch], state: ModelState, step: int, rate: float
    ) -> Stepped:
        batches = batches if isinstance(batches, list) else [batches]
        order = Learn(batches, None if state is self._last else _arrays(state), step, rate)
        try:
            with self.team.together():
                if self._last is None:  # only now has a resumed run its weights
                    self.team.exchanged(Start(self._build, self.model.get_weights(), self.get_slots()))
                self.team.exchanged(order)
                stepped = self.learn(order)
        except WorkerLost:
            with interrupts.held(False):  # a signal that ended the others, and waits here, is the true cause
                raise
        self._last = stepped.state
        return stepped


def follow(team: Team) -> None:
    """Do as the first worker says, until it has no more to say."""
    with team.together():
        while order := team.exchanged()[0]:
            if isinstance(order, Start):
                step = order.build(team)
                step.model.set_weights(order.weights)
                step.set_slots(order.slots)
            else:
                step.learn(order)


def _arrays(tensors: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), tensors)
