"""A training step under a `tf.distribute` strategy. Each replica computes some lanes, and all make the same update."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from seqexp.backend.runtime import Tensor, start_quietly, tf
from seqexp.errors import UserError
from seqexp.nn.head import Sums
from seqexp.nn.model import Model
from seqexp.nn.passes import Lanes, ModelState, Steps
from seqexp.training.feed import TrainingBatch
from seqexp.training.step import Gradients, Stepped, TrainStep

Strategy: TypeAlias = Any
"""A tf.distribute.Strategy."""


def local_strategy(count: int) -> Strategy:
    """So many replicas in this process: one on each GPU or, where there is none, on each logical CPU."""
    start_quietly(count)
    gpus = tf.config.list_logical_devices("GPU")
    devices = gpus or tf.config.list_logical_devices("CPU")
    if gpus and len(gpus) < count:
        raise UserError(f"trainer.workers={count} needs a GPU for each, and there are {len(gpus)}. Use fewer workers.")
    if len(devices) < count:
        raise UserError(
            f"trainer.workers={count} needs as many logical CPUs. TensorFlow has started with {len(devices)} in this "
            "process, and cannot add any. Call seqexp.fit before anything else that uses TensorFlow."
        )
    # The default all-reduce numbers its collectives anew in each strategy, so a second run would clash with the first.
    all_reduce = tf.distribute.NcclAllReduce() if gpus else tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy([device.name for device in devices[:count]], all_reduce)


def _all_reduce(tensors: Any) -> Any:
    """The sums over all replicas. The strategy wants each tensor to name its device, as a graph's inputs do not."""
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.nest.map_structure(tf.identity, tensors))


@dataclass(frozen=True)
class ReplicaLanes(Lanes):
    """The lanes from `start` to before `stop`, in a batch of `total`."""

    start: int
    stop: int
    total: int

    def drawn(self, draw: Callable[[Any], Tensor], shape: Any, axis: int) -> Tensor:
        return self.of(draw([*shape[:axis], self.total, *shape[axis + 1 :]]), axis)

    def mean(self, values_BK: Tensor) -> Tensor:
        return _all_reduce(tf.stop_gradient(tf.reduce_sum(values_BK, 0))) / self.total

    def of(self, tensors: Any, axis: int) -> Any:
        """These lanes of each of the whole batch's tensors."""
        index = (slice(None),) * axis + (slice(self.start, self.stop),)
        return tf.nest.map_structure(lambda tensor: None if tensor is None else tensor[index], tensors)

    def all_gather(self, state: ModelState) -> ModelState:
        """The state of every lane. It is a sum of padded parts, for replicas may differ in their number of lanes."""
        padding = [(self.start, self.total - self.stop), (0, 0)]
        return _all_reduce({name: tf.pad(part_BH, padding) for name, part_BH in state.items()})


class Rows(NamedTuple):
    """An embedding's gradient as the rows that were looked up, with their repeats. That is far less to send."""

    ids_N: Tensor
    values_NH: Tensor


class Replica(TrainStep):
    """One device's weights and optimizer. Its methods run in a replica context, and are given the whole batch."""

    lanes: ReplicaLanes

    def __init__(self, index: int, count: int, *given: Any, **keys: Any) -> None:
        super().__init__(*given, **keys)
        self.index, self.count = index, count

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
        """The gradient of this replica's lanes, with the whole batch's state and sums."""
        lanes = self._take_lanes(steps)
        steps, targets, scored_TB, new_TB = lanes.of((steps, targets, scored_TB, new_TB), axis=1)
        gradients, state, sums = super().gradient(steps, lanes.of(state, 0), seed, targets, scored_TB, divisor, new_TB)
        # One all-reduce takes one type.
        totals = _all_reduce({name: tf.cast(value, tf.float64) for name, value in sums.items()})
        return gradients, lanes.all_gather(state), {name: tf.cast(totals[name], sums[name].dtype) for name in sums}

    def advance(self, steps: Steps, state: ModelState, seed: Tensor) -> ModelState:
        lanes = self._take_lanes(steps)
        return lanes.all_gather(super().advance(lanes.of(steps, 1), lanes.of(state, 0), seed))

    def update(self, gradients: Gradients, lr: Tensor) -> Tensor:
        """Every change waits for the norm of all sums, so a lost worker leaves the others at a whole step."""
        rows = {name: gradient for name, gradient in gradients.items() if isinstance(gradient, Rows)}
        totals = _all_reduce({name: gradient for name, gradient in gradients.items() if name not in rows})
        for name, (ids_N, values_NH) in rows.items():
            total = _all_reduce(tf.IndexedSlices(values_NH, ids_N, tf.shape(self.model.weights[name])))
            totals[name] = super()._by_rows(total.indices, total.values)
        return super().update(totals, lr)

    def _by_rows(self, ids_N: Tensor, d_rows_NH: Tensor) -> Rows:
        return Rows(ids_N, d_rows_NH)

    def _take_lanes(self, steps: Steps) -> ReplicaLanes:
        total = steps.valid.shape[1]
        self.lanes = ReplicaLanes(total * self.index // self.count, total * (self.index + 1) // self.count, total)
        return self.lanes


class DistributedStep(TrainStep):
    """Runs a `TrainStep`'s functions on the `strategy`'s replicas in this process. Gradients are kept by replica.

    The first replica trains `model` itself, so that validation, checkpoints and export need know of no strategy.
    """

    def __init__(self, strategy: Strategy, model: Model, *given: Any, **keys: Any) -> None:
        super().__init__(model, *given, **keys)
        self.strategy = strategy
        self.adds_gradients = True
        self._ids = strategy.experimental_distribute_values_from_function(lambda at: at.replica_id_in_sync_group)
        ids = strategy.experimental_local_results(self._ids)
        count = strategy.num_replicas_in_sync
        self.replicas: dict[int, Replica] = {}
        for index, device in zip(ids, strategy.extended.worker_devices, strict=True):
            with tf.device(device):
                own = Model(model.architecture) if self.replicas else model
                self.replicas[index] = Replica(index, count, own, *given, **keys | {"scan": self.scan})
        first, *self._out_of_date = self.replicas.values()
        self.slots, self.updates = first.slots, first.updates

    def __call__(
        self, batches: TrainingBatch | list[TrainingBatch], state: ModelState, step: int, lr: float
    ) -> Stepped:
        while self._out_of_date:  # only now has a resumed run its weights
            replica = self._out_of_date.pop()
            replica.model.set_weights(self.model.get_weights())
            replica.set_slots(self.get_slots())
        return super().__call__(batches, state, step, lr)

    def gradient(self, *given: Any, **options: Any) -> tuple[Any, ModelState, Sums]:
        gradients, states, sums = zip(
            *self._on_replicas(lambda replica: replica.gradient(*given, **options)), strict=True
        )
        return dict(zip(self.replicas, gradients, strict=True)), _first(states), _first(sums)

    def advance(self, steps: Steps, state: ModelState, seed: Tensor) -> ModelState:
        return _first(self._on_replicas(lambda replica: replica.advance(steps, state, seed)))

    def add(self, total: Any, gradients: Any) -> Any:
        totals = self._on_replicas(lambda replica: replica.add(total[replica.index], gradients[replica.index]))
        return dict(zip(self.replicas, totals, strict=True))

    def update(self, gradients: Any, lr: Tensor) -> Tensor:
        return _first(self._on_replicas(lambda replica: replica.update(gradients[replica.index], lr)))

    def _on_replicas(self, function: Callable[[Replica], Any]) -> tuple[Any, ...]:
        results = self.strategy.run(lambda index: function(self.replicas[index]), args=(self._ids,))
        return self.strategy.experimental_local_results(results)


def _first(results: tuple[Any, ...]) -> Any:
    """One of the replicas' equal results. NCCL would wait for ever if the others were pruned from the graph."""
    with tf.control_dependencies(tf.nest.flatten(results)):
        return tf.nest.map_structure(tf.identity, results[0])
