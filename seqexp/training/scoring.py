"""Run a model over sequences without learning: in float32, with no dropout, and with a state of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seqexp.base.progress import tracked
from seqexp.data.backtest import Backtest, backtest_of
from seqexp.data.carry import Carry
from seqexp.data.dataset import Sequence
from seqexp.data.feed import Batch, evaluation_batches
from seqexp.nn.head import Metrics
from seqexp.nn.model import Model, Unrolled
from seqexp.nn.passes import ModelState, Pass, Steps
from seqexp.nn.products import Multiply, matmul
from seqexp.nn.runtime import tf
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
        batches = evaluation_batches(sequences, encoding, self.carry, self.window, self.size, self.lanes, whole)
        steps = sum(map(encoding.length, encoding.separated(sequences)))
        return tracked(batches, "running the model", steps, lambda batch: int(batch.window.valid.sum()))

    def unroll(self, batch: Batch, state: ModelState | None = None) -> Unrolled:
        """Take one window through the layers, from `state` or else from the initial one."""
        window, model = batch.window, self.model
        steps = tf.nest.map_structure(tf.constant, Steps.of(window, batch.resets))
        state = state or model.initial_state(window.valid.shape[1])
        return model.unroll(model.begin(Pass, steps, state, multiply=self.multiply, compiled=True))

    def passes(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Unrolled]]:
        """Unroll consecutive batches, with the state carried from each to the next."""
        state = None
        for batch in batches:
            unrolled = self.unroll(batch, state)
            state = unrolled.state
            yield batch, unrolled

    def totals(self, sequences: list[Sequence], backtest: Backtest | None = None) -> Totals:
        """The head's sums over every target. Its forecasts go to `backtest`."""
        totals = Totals()
        for (window, _), unrolled in self.passes(self.batches(sequences)):
            if count := int(window.scored.sum()):
                given = unrolled._replace(state={}, gates={})
                totals.add(self._sums(given, window.targets, window.scored), count)
                if backtest:
                    backtest.add(window, self.model.head.quantiles_of(self._outputs(given).numpy()[window.scored]))
        return totals

    def score(self, sequences: list[Sequence], backtest: Backtest | None = None) -> Metrics:
        """The head's metrics, and those of a `backtest`, which is made if needed. With no target there are none."""
        backtest = backtest or backtest_of(self.model.encoding, sequences)
        metrics = self.totals(sequences, backtest).metrics(self.model.head)
        return metrics | backtest.metrics() if metrics and backtest else metrics

    def gate_means(self, batch: Batch) -> Metrics:
        """Each gate's mean over the real steps, as in `layer0/update/mean`."""
        gates = self.unroll(batch).gates
        names = [f"{layer}/{gate}" for layer, cell in self.model.cells.items() for gate in cell.gate_names]
        return {f"{name}/mean": float(gates[name].numpy()[batch.window.valid].mean()) for name in names}

    @cached_property
    def _sums(self) -> Any:
        return tf.function(self.model.sums, autograph=False)

    @cached_property
    def _outputs(self) -> Any:
        return tf.function(self.model.outputs, autograph=False)
