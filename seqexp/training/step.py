"""One step of truncated BPTT, as two functions: a window's gradient, and the update."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend import device
from seqexp.backend.graphs import Graph
from seqexp.backend.process import be_deterministic, keep_freed_memory
from seqexp.backend.runtime import Tensor, tf
from seqexp.data.batching.strides import StridedBatch
from seqexp.nn.head import Sums
from seqexp.nn.model import Model
from seqexp.nn.passes import Lanes, ModelState, Steps, TrainingPass
from seqexp.nn.products import flat
from seqexp.nn.settings import ModelSettings
from seqexp.training.feed import TrainingBatch
from seqexp.training.machine import choose_scan
from seqexp.training.metrics import ADDED_LOSS
from seqexp.training.optim import SGD, Optim
from seqexp.training.updates import apply_gradient, update_average

Gradients = dict[str, Tensor]
"""By the weight's name. On a CPU under plain SGD without accumulation, an embedding's holds only the rows in use."""


class Stepped(NamedTuple):
    """What a step gives."""

    state: ModelState
    sums: dict[str, np.ndarray]
    gradient_norm: float


class TrainStep:
    """Owns what the optimizer keeps. It is traced for each shape of window, of which most runs have one."""

    def __init__(
        self,
        model: Model,
        optim: Optim,
        seed: int = 0,
        precision: str = "float32",
        settings: ModelSettings | None = None,
        accumulate: int = 1,
        scan: str = "auto",
    ) -> None:
        be_deterministic()
        keep_freed_memory()
        self.model, self.optim, self.seed, self.precision = model, optim, seed, precision
        self.scan = choose_scan(scan, model.architecture)
        self.settings = settings or model.architecture.settings
        """Those of dropout, the penalties and the sampled softmax."""
        self.accumulate = accumulate
        """The windows of one update."""
        self.adds_gradients = accumulate > 1
        """An update's gradient is a sum of several, so the two cannot be one graph."""
        self.lanes = Lanes()
        self.updates = tf.Variable(0, dtype=tf.int64)
        self.rules = optim.rules(model.weights)
        """Of the weights that train. A frozen one has no slots, and no gradient is computed for it."""
        average = ("average",) if optim.average else ()
        self.slots = {
            f"{slot}/{name}": tf.Variable(tf.zeros_like(model.weights[name]))
            for name, rule in self.rules.items()
            for slot in (*rule.optim.slots, *average)
        }
        # Plain SGD leaves the unused rows of an embedding as they are, so it need not touch them.
        self.plain_sgd = type(optim) is SGD and not optim.weight_decay
        self.compiled_now = False
        """The latest call was the first of its kind or shape, so its time says nothing of the speed."""
        self._graphs: dict[str, Graph] = {}

    def __call__(
        self, batches: TrainingBatch | list[TrainingBatch], state: ModelState, step: int, lr: float
    ) -> Stepped:
        """Make one update from a window, or from up to `accumulate` consecutive ones.

        A window with nothing scored only advances the state, and if none has a target, there is no update.
        """
        batches = batches if isinstance(batches, list) else [batches]
        self.compiled_now = False
        total: Gradients = {}
        sums: dict[str, np.ndarray] = {}
        norm = 0.0
        divisor: dict[str, Any] = {"divisor": np.float32(self._divisor(batches))} if self.adds_gradients else {}
        for index, batch in enumerate(batches):
            seed = np.array([self.seed, step * self.accumulate + index], np.int64)
            given = _steps(batch), state, seed, batch.window.targets, batch.window.scored
            options = dict(divisor)
            behind = None
            if isinstance(batch, StridedBatch):  # before the update, so that it is this window's own state
                options["new_TB"] = batch.new
                behind = self._run(self.advance, _steps(batch.behind), state, seed)
            if not batch.window.scored.any():
                after = behind or self._run(self.advance, _steps(batch), state, seed)
                own = {}
            elif not self.adds_gradients:  # as one graph, which is quicker
                after, own, norm = self._run(self._learn, given, options, np.float32(lr))
            else:
                gradients, after, own = self._run(self._gradient, given, options)
                total = self._run(self.add, total, gradients) if total else gradients
            state = behind or after
            sums |= {name: sums.get(name, 0) + value.numpy() for name, value in own.items()}
        if total:
            norm = self._run(self.update, total, np.float32(lr))
        return Stepped(state, sums, float(norm))

    def gradient(
        self,
        steps: Steps,
        state: ModelState,
        seed: Tensor,
        targets: Tensor,
        scored_TB: Tensor,
        divisor: Tensor = None,
        new_TB: Tensor = None,
    ) -> tuple[Gradients, ModelState, Sums]:
        """The gradient of a window's loss, the state after it, and the head's sums. It changes nothing.

        The summed loss is divided by `divisor`: by default, this window's own lanes or targets. The penalties and the
        blocks' losses count the steps of `new_TB`: by default, all real ones.
        """
        model = self.model
        if divisor is None:
            by_targets = self.optim.normalize == "targets"
            divisor = tf.math.count_nonzero(scored_TB, dtype=tf.float32) if by_targets else steps.valid.shape[1]
        with tf.GradientTape() as tape:
            run = self._begin(steps, state, seed, tape)
            unrolled = model.unroll(run)
            penalty = run.penalty(unrolled.hidden, new_TB)
            loss, sums = model.training_loss(unrolled, targets, scored_TB, run)
            counted_TB = steps.valid if new_TB is None else new_TB
            for name, values_TB in run.added_losses.items():
                total = tf.reduce_sum(tf.where(counted_TB, values_TB, 0.0))
                penalty += total
                sums = sums | {ADDED_LOSS + name: tf.stack([total, tf.math.count_nonzero(counted_TB, dtype="float32")])}
            objective = (loss + penalty) / divisor
        trained = {name: model.weights[name] for name in self.rules}
        looked_up = {name: found for name, found in run.looked_up.items() if name in trained}
        rows = {name: rows_TBH for name, (_, rows_TBH) in looked_up.items()}
        d_weights, d_rows = tape.gradient(objective, (trained, rows))
        # A sampled softmax gives the head's gradients by rows, which may repeat. The norm needs their sums.
        gradients = {
            name: d if name in rows else tf.convert_to_tensor(d) for name, d in d_weights.items() if d is not None
        }
        for name, (ids_TB, _) in looked_up.items():
            gradients[name] = self._of_embedding(
                name, gradients.get(name), tf.reshape(ids_TB, (-1,)), flat(d_rows[name])
            )
        return gradients, run.state, sums

    def advance(self, steps: Steps, state: ModelState, seed: Tensor) -> ModelState:
        """The state after a window, with no gradient."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            return self.model.unroll(self._begin(steps, state, seed, tape)).state

    def add(self, total: Gradients, gradients: Gradients) -> Gradients:
        """The sum of two gradients."""
        return {name: total[name] + gradient for name, gradient in gradients.items()}

    def update(self, gradients: Gradients, lr: Tensor) -> Tensor:
        """Clip the gradients, and change the weights by them. Returns their norm before clipping."""
        optim, weights = self.optim, self.model.weights
        norm = tf.linalg.global_norm(list(gradients.values()))
        scale = optim.clip / tf.maximum(norm, optim.clip) if optim.clip else tf.constant(1.0)
        # Each update waits for the norm, and so for every read of the weights: it can then happen in place.
        with tf.control_dependencies([norm]):
            updates = tf.cast(self.updates.assign_add(1), tf.float32)
            for name, gradient in gradients.items():
                rule = self.rules[name]
                slots = [self.slots[f"{slot}/{name}"] for slot in rule.optim.slots]
                apply_gradient(rule, weights[name], slots, gradient, scale, lr, updates)
            if optim.average:  # an exponential moving average that owes nothing to the zeros it starts from
                fraction = (1 - optim.average) / (1 - optim.average**updates)
                for name in self.rules:
                    update_average(self.slots[f"average/{name}"], weights[name], fraction)
        return norm

    def weights_to_score(self) -> dict[str, np.ndarray]:
        """The model's weights or, with `optim.average`, their moving average."""
        if not self.optim.average or not int(self.updates):
            return self.model.get_weights()
        averages = {name: self.slots[f"average/{name}"] for name in self.rules}
        return {name: weight.numpy() for name, weight in (self.model.weights | averages).items()}

    def get_slots(self) -> dict[str, np.ndarray]:
        """A copy of all that the optimizer keeps."""
        return {name: np.asarray(slot.numpy()) for name, slot in {**self.slots, "updates": self.updates}.items()}

    def set_slots(self, values: Mapping[str, np.ndarray]) -> None:
        """Take back what `get_slots` gave."""
        for name, slot in {**self.slots, "updates": self.updates}.items():
            slot.assign(values[name])

    def _divisor(self, batches: list[TrainingBatch]) -> int:
        """An epoch's last update may lack windows. They count as lanes of padding do, so no target weighs more."""
        if self.optim.normalize == "targets":
            return count_targets(batches)
        return self.accumulate * batches[0].resets.shape[1]

    def _run(self, function: Callable[..., Any], *given: Any) -> Any:
        """Call `function` as a graph."""
        graph = self._graphs.setdefault(function.__name__, Graph(function, eager=self.scan == "eager"))
        traces = len(graph.traces)
        results = graph(*given)
        self.compiled_now |= len(graph.traces) > traces
        return results

    def _learn(self, given: Any, options: dict[str, Tensor], lr: Tensor) -> tuple[ModelState, Sums, Tensor]:
        gradients, state, sums = self.gradient(*given, **options)
        return state, sums, self.update(gradients, lr)

    def _gradient(self, given: Any, options: dict[str, Tensor]) -> tuple[Gradients, ModelState, Sums]:
        return self.gradient(*given, **options)

    def _begin(self, steps: Steps, state: ModelState, seed: Tensor, tape: Any) -> TrainingPass:
        how = {"settings": self.settings, "precision": self.precision, "native": self.scan == "native"}
        how["compiled"] = self.scan != "eager"
        return self.model.begin(TrainingPass, steps, state, tape=tape, seed=seed, lanes=self.lanes, **how)

    def _of_embedding(self, name: str, of_head: Tensor | None, ids_N: Tensor, d_rows_NH: Tensor) -> Tensor:
        if device.current().is_gpu:  # there a deterministic scatter runs on the host, and a sum by segments does not
            own = tf.math.unsorted_segment_sum(d_rows_NH, ids_N, self.model.weights[name].shape[0])
            return own if of_head is None else own + tf.convert_to_tensor(of_head)
        if isinstance(of_head, tf.IndexedSlices):
            ids_N, d_rows_NH = tf.concat([of_head.indices, ids_N], 0), tf.concat([of_head.values, d_rows_NH], 0)
        elif of_head is not None:
            return tf.tensor_scatter_nd_add(of_head, ids_N[:, None], d_rows_NH)
        if not self.plain_sgd or self.accumulate > 1:
            return tf.scatter_nd(ids_N[:, None], d_rows_NH, self.model.weights[name].shape)
        return self._by_rows(ids_N, d_rows_NH)

    def _by_rows(self, ids_N: Tensor, d_rows_NH: Tensor) -> Tensor:
        used, places = tf.unique(ids_N)
        return tf.IndexedSlices(tf.math.unsorted_segment_sum(d_rows_NH, places, tf.size(used)), used)


def count_targets(batches: list[TrainingBatch]) -> int:
    """The scored steps of these windows."""
    return sum(int(np.count_nonzero(batch.window.scored)) for batch in batches)


def _steps(batch: TrainingBatch) -> Steps:
    return Steps.of(batch.window, batch.resets)
