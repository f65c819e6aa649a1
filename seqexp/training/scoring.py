"""Run a model over sequences without learning: in float32, with no dropout, and with a state of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from seqexp.data.carry import Carry
from seqexp.data.dataset import Sequence
from seqexp.data.feed import Batch, evaluation_batches
from seqexp.nn.cell import Multiply
from seqexp.nn.model import Model, ModelState, Unrolled
from seqexp.nn.runtime import Tensor, tf
from seqexp.training.metrics import Metrics, Totals


class Passed(NamedTuple):
    """A window that went through the layers. `model.head.outputs(unrolled.hidden)` gives its predictions."""

    batch: Batch
    unrolled: Unrolled


class Scorer:
    """A model with a carry policy, the run's `window`, and up to `size` lanes. One long sequence gets `lanes`."""

    def __init__(
        self, model: Model, carry: Carry, window: int, size: int, lanes: int = 1, multiply: Multiply = tf.matmul
    ) -> None:
        self.model, self.carry, self.window, self.size, self.lanes = model, carry, window, size, lanes
        self.multiply = multiply
        self._sums = tf.function(self._head_sums, autograph=False)

    def batches(self, sequences: list[Sequence]) -> Iterator[Batch]:
        return evaluation_batches(sequences, self.model.encoding, self.carry, self.window, self.size, self.lanes)

    def unroll(self, batch: Batch, state: ModelState | None = None) -> Unrolled:
        window = batch.window
        state = state or self.model.initial_state(window.valid.shape[1])
        inputs, valid, resets = map(tf.constant, (window.inputs, window.valid, batch.resets))
        return self.model.unroll(inputs, valid, resets, state, multiply=self.multiply, compiled=True)

    def passes(self, batches: Iterable[Batch]) -> Iterator[Passed]:
        """Consecutive batches, with the state carried from each to the next."""
        state = None
        for batch in batches:
            unrolled = self.unroll(batch, state)
            state = unrolled.state
            yield Passed(batch, unrolled)

    def totals(self, sequences: list[Sequence]) -> Totals:
        totals = Totals()
        for batch, unrolled in self.passes(self.batches(sequences)):
            if count := int(batch.window.scored.sum()):
                totals.add(self._sums(unrolled.hidden, batch.window.targets, batch.window.scored), count)
        return totals

    def score(self, sequences: list[Sequence]) -> Metrics:
        """Empty if the sequences hold no target."""
        return self.totals(sequences).metrics(self.model.encoding)

    def gate_means(self, batch: Batch) -> Metrics:
        """Each gate's mean over the real steps, as in `layer0/update/mean`."""
        window = batch.window
        gates = self.unroll(batch).gates
        names = [f"{layer}/{gate}" for layer in self.model.layers for gate in self.model.cell.gate_names]
        return {f"{name}/mean": float(gates[name].numpy()[window.valid].mean()) for name in names}

    def _head_sums(self, hidden_TBH: Tensor, targets: Tensor, scored_TB: Tensor) -> dict[str, Tensor]:
        return self.model.head.sums(self.model.head.outputs(hidden_TBH), targets, scored_TB)
