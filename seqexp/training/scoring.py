"""Run a model over sequences without learning: in float32, with no dropout, and with a state of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seqexp.data.carry import Carry
from seqexp.data.dataset import Sequence
from seqexp.data.feed import Batch, evaluation_batches
from seqexp.nn.head import Metrics, Sums
from seqexp.nn.model import Model, Unrolled
from seqexp.nn.passes import ModelState, Pass, Steps
from seqexp.nn.products import Multiply, matmul
from seqexp.nn.runtime import Tensor, tf
from seqexp.training.metrics import Totals


@dataclass(frozen=True)
class Scorer:
    """A model with a carry policy, the run's `window`, and up to `size` lanes. One long sequence gets `lanes`."""

    model: Model
    carry: Carry
    window: int
    size: int
    lanes: int = 1
    multiply: Multiply = matmul

    def batches(self, sequences: list[Sequence]) -> Iterator[Batch]:
        """The windows in which `sequences` are scored."""
        encoding, whole = self.model.encoding, not self.model.architecture.causal
        return evaluation_batches(sequences, encoding, self.carry, self.window, self.size, self.lanes, whole)

    def unroll(self, batch: Batch, state: ModelState | None = None) -> Unrolled:
        """Take one window through the layers, from `state` or else from the initial one."""
        window, model = batch.window, self.model
        steps = Steps(*map(tf.constant, (window.inputs, window.valid, batch.resets)))
        state = state or model.initial_state(window.valid.shape[1])
        return model.unroll(model.begin(Pass, steps, state, multiply=self.multiply, compiled=True))

    def passes(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Unrolled]]:
        """Unroll consecutive batches, with the state carried from each to the next."""
        state = None
        for batch in batches:
            unrolled = self.unroll(batch, state)
            state = unrolled.state
            yield batch, unrolled

    def totals(self, sequences: list[Sequence]) -> Totals:
        """The head's sums over every target."""
        totals = Totals()
        for (window, _), unrolled in self.passes(self.batches(sequences)):
            if count := int(window.scored.sum()):
                totals.add(self._sums(unrolled._replace(state={}, gates={}), window.targets, window.scored), count)
        return totals

    def score(self, sequences: list[Sequence]) -> Metrics:
        """The head's metrics. There are none if the sequences hold no target."""
        return self.totals(sequences).metrics(self.model.head)

    def gate_means(self, batch: Batch) -> Metrics:
        """Each gate's mean over the real steps, as in `layer0/update/mean`."""
        gates = self.unroll(batch).gates
        names = [f"{layer}/{gate}" for layer, cell in self.model.cells.items() for gate in cell.gate_names]
        return {f"{name}/mean": float(gates[name].numpy()[batch.window.valid].mean()) for name in names}

    @cached_property
    def _sums(self) -> Any:
        def sums(unrolled: Unrolled, targets: Tensor, scored_TB: Tensor) -> Sums:
            return self.model.head.sums(self.model.outputs(unrolled), targets, scored_TB)

        return tf.function(sums, autograph=False)
