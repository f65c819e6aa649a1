"""Run a model over sequences without learning: in float32, with no dropout, and with a state of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from seqexp.backend import device
from seqexp.backend.graphs import Graph
from seqexp.backend.runtime import Tensor, tf
from seqexp.base.progress import tracked
from seqexp.data.carry import Carry
from seqexp.data.dataset import Sequence
from seqexp.data.window import Batch
from seqexp.nn.head import Metrics
from seqexp.nn.model import Model
from seqexp.nn.passes import ModelState, Pass, Steps
from seqexp.nn.products import Multiply, matmul
from seqexp.nn.readout import Unrolled
from seqexp.tasks.task import Evaluator, Task
from seqexp.training.machine import choose_scan
from seqexp.training.metrics import Totals

ROWS = 512


@dataclass(frozen=True)
class Scorer:
    """A model with its task, a carry policy, the run's `window` and up to `size` lanes. One sequence gets `lanes`."""

    model: Model
    task: Task
    carry: Carry
    window: int
    size: int
    lanes: int = 1
    multiply: Multiply = matmul
    scan: str = "auto"
    purpose: str = "running the model"
    """What long work is called while its progress is shown."""
    _calls: dict[Multiply, _Calls] = field(default_factory=dict, repr=False)
    """A copy with other lanes shares them, and so traces nothing again."""

    def batches(self, sequences: list[Sequence], rows: int = ROWS) -> Iterator[Batch]:
        """The windows in which `sequences` are scored."""
        task = self.task
        setting = task.carry_setting(self.window)
        windows = task.scoring_windows(sequences, self.size, self.lanes, not self.model.architecture.causal, rows)
        batches = (Batch(window, self.carry.resets(window, setting)) for window in windows)
        steps = sum(map(task.length, task.per_lane(sequences)))
        return tracked(batches, self.purpose, steps, lambda batch: int(batch.window.valid.sum()))

    def unroll(self, batch: Batch, state: ModelState | None = None, gates: bool = True) -> Unrolled:
        """Take one window through the layers, from `state` or else the initial one. Capturing `gates` takes time."""
        call = self._call.unroll if gates else self._call.without_gates
        return call(Steps.of(batch.window, batch.resets), self.state_before(batch, state))

    def state_before(self, batch: Batch, state: ModelState | None) -> ModelState:
        """The `state` that the window before left, in the lanes that `batch` has; or else the initial one."""
        lanes = batch.resets.shape[1]
        if not state:
            return self.model.initial_state(lanes)
        before = next(iter(state.values())).shape[0]
        if before == lanes:
            return state
        return {name: tf.gather(part, batch.window.carried_lanes(before)) for name, part in state.items()}

    def advance(self, batch: Batch, state: ModelState) -> tuple[Tensor, ModelState]:
        """As `unroll`, but it gives only the head's [T,B,K] outputs and the state."""
        return self._call.advance(Steps.of(batch.window, batch.resets), state)

    def outputs(self, unrolled: Unrolled) -> Tensor:
        """The head's [T,B,K] outputs for a whole window."""
        return self._call.outputs(unrolled._replace(state={}, gates={}))

    def passes(self, batches: Iterable[Batch], gates: bool = True) -> Iterator[tuple[Batch, Unrolled]]:
        """Unroll consecutive batches, with the state carried from each to the next."""
        state = None
        for batch in batches:
            unrolled = self.unroll(batch, state, gates)
            state = unrolled.state
            yield batch, unrolled

    def totals(self, sequences: list[Sequence], evaluator: Evaluator | None = None) -> Totals:
        """The head's sums over every target. Its outputs go to the `evaluator`."""
        totals = Totals()
        for (window, _), unrolled in self.passes(self.batches(sequences, self._call.rows), gates=False):
            if count := int(window.scored.sum()):
                given = unrolled._replace(state={}, gates={})
                totals.add(self._call.sums(given, window.targets, window.scored), count)
                if evaluator:
                    evaluator.add(window, self.outputs(unrolled).numpy()[window.scored])
        return totals

    def score(self, sequences: list[Sequence], evaluator: Evaluator | None = None) -> Metrics:
        """The head's metrics and the task's, whose `evaluator` is made if needed. With no target there are none."""
        evaluator = evaluator or self.task.evaluator(self.model.head, sequences)
        metrics = self.totals(sequences, evaluator).metrics(self.model.head)
        return metrics | evaluator.metrics() if metrics and evaluator else metrics

    def gate_means(self, batch: Batch) -> Metrics:
        """Each gate's mean over the real steps, as in `layer0/update/mean`."""
        gates = self.unroll(batch).gates
        names = [f"{layer}/{gate}" for layer, cell in self.model.cells.items() for gate in cell.gate_names]
        return {f"{name}/mean": float(gates[name].numpy()[batch.window.valid].mean()) for name in names}

    @property
    def _call(self) -> _Calls:
        if self.multiply not in self._calls:
            scan = choose_scan(self.scan, self.model.architecture) if self.multiply is matmul else "xla"
            self._calls[self.multiply] = _calls_of(self.model, self.multiply, scan)
        return self._calls[self.multiply]


class _Calls(NamedTuple):
    unroll: Graph
    without_gates: Graph
    advance: Graph
    sums: Graph
    outputs: Graph
    rows: int
    """The steps of a window that is scored."""


def _calls_of(model: Model, multiply: Multiply, scan: str) -> _Calls:
    how = {"multiply": multiply, "compiled": scan != "eager", "native": scan == "native"}

    def unroll(steps: Steps, state: ModelState, captures: bool = True) -> Unrolled:
        return model.unroll(model.begin(Pass, steps, state, captures=captures, **how))

    def advance(steps: Steps, state: ModelState) -> tuple[Tensor, ModelState]:
        unrolled = unroll(steps, state, captures=False)
        return model.outputs(unrolled), unrolled.state

    # A narrow model's window costs less than the calls around it, unless it is long.
    width = model.head.width + model.inputs.context_steps + sum(cell.size for cell in model.cells.values())
    rows = ROWS * (8 if width <= 128 else 2 if width <= 512 else 1)
    serial = not (device.current().is_gpu or model.architecture.pooling)  # that executor runs no uncompiled loop
    graph = partial(Graph, eager=scan == "eager")
    with_gates = without_gates = graph(unroll)
    if any(recurrence.by_windows for recurrence in model.recurrences.values()):
        without_gates = graph(partial(unroll, captures=False))
    return _Calls(with_gates, without_gates, graph(advance, serial), graph(model.sums), graph(model.outputs), rows)
