"""`trainer.workers`: choose a run's strategy and, in a cluster, tell the other workers what to do.

Only a cluster's chief has the data and a loop. It sends the others each step's windows.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from seqexp.backend import device
from seqexp.backend.process import thread_count
from seqexp.base import interrupts
from seqexp.base.machine import cpu_model
from seqexp.base.messages import log
from seqexp.config.run_config import Config
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError, WorkerLost
from seqexp.nn.model import Model
from seqexp.nn.passes import ModelState
from seqexp.training.checkpoint import Arrays
from seqexp.training.cluster import Cluster, Connection, default_signals, srun_tasks
from seqexp.training.distributed import DistributedStep, Strategy, local_strategy
from seqexp.training.feed import TrainingBatch
from seqexp.training.step import Stepped, TrainStep


class Workers(NamedTuple):
    """A run's strategy and, in a cluster, the chief's connection to the other workers."""

    strategy: Strategy
    connection: Connection | None = None

    def fit(self, lanes: int) -> bool:
        """Whether each gets one of so many lanes."""
        return bool(self.strategy.num_replicas_in_sync <= lanes)


def place_in_cluster(typed: Config) -> Cluster | None:
    """The cluster that this process was started in, if any. Only its chief returns: the others work and exit."""
    cluster = Cluster.given(typed.trainer.workers)
    if cluster and cluster.index:
        log.info(f"This is {cluster.name(cluster.index)}. The run is shown and stored by {cluster.name(0)}.")
        with default_signals():
            _work_for_chief(Connection(cluster))
        sys.exit(0)
    return cluster


@contextmanager
def as_chief(cluster: Cluster) -> Iterator[Workers]:
    """Join the `cluster`, and dismiss it at the end. Do so before anything can fail, or the others wait in vain."""
    log.warning(
        f"The workers at {', '.join(cluster.addresses)} listen on every network interface, and ask for no login. "
        "Whoever reaches their ports can run code as you: keep them behind a firewall."
    )
    connection = Connection(cluster)
    machines = _machines(connection)
    other = next((index for index, machine in enumerate(machines) if machine != machines[0]), None)
    if other:
        log.warning(
            f"The workers differ: the chief has {machines[0]}, and {cluster.name(other)} {machines[other]}. "
            "All wait for the slowest, and their weights may part by rounding, so a resume is not bit-exact."
        )
    try:
        yield Workers(connection.strategy, connection)
    finally:
        if connection.in_sync:
            with suppress(WorkerLost), connection.collective():
                connection.broadcast(None)


def workers_for(config: Config, cluster: Workers | None) -> tuple[Config, Workers | None]:
    """The `cluster`'s workers, or else local ones if any are wanted; and the config with their count."""
    if cluster:
        config = config.changed({"trainer.workers": cluster.strategy.num_replicas_in_sync})
    count = config.trainer.workers
    if cluster or count == 1:
        return config, cluster
    check_lanes(count, config.batching.size)
    if srun_tasks() > 1:
        raise UserError(f"The run has trainer.workers={count}. Under srun, every task must be given that key again.")
    return config, Workers(local_strategy(count))


def check_lanes(workers: int, lanes: int) -> None:
    """Refuse more workers than lanes."""
    if workers > lanes:
        raise UserError(
            f"trainer.workers={workers} divides the lanes, and there are only {lanes}. Use fewer workers, "
            "or a larger batching.size if the data can fill it."
        )


def training_step(config: Config, model: Model, precision: str, scan: str, workers: Workers | None) -> TrainStep:
    """The step of a run, on one device or on several `workers`."""
    keys: dict[str, Any] = {
        "precision": precision,
        "scan": scan,
        "seed": config.keys.seed,
        "accumulate": config.trainer.accumulate,
    }
    if not workers:
        return TrainStep(model, config.optim, **keys)
    if not workers.connection:
        return DistributedStep(workers.strategy, model, config.optim, **keys)
    sent = config.using(config.code).changed({"data": None, "tracking": None})  # those two may hold passwords
    return ChiefStep(workers.connection, partial(_Build, sent, model.encoding, keys), model, config.optim, **keys)


class _Build(NamedTuple):
    """The chief's order to build a step like its own."""

    config: Config
    encoding: Encoding
    keys: dict[str, Any]
    weights: Arrays
    slots: Arrays


class ChiefStep(DistributedStep):
    """Sends each call's arguments to the other workers, which make the same call."""

    def __init__(self, connection: Connection, build: Callable[..., _Build], *given: Any, **keys: Any) -> None:
        super().__init__(connection.strategy, *given, **keys)
        self._connection, self._build = connection, build
        self._shared_state: ModelState | None = None

    def __call__(
        self, batches: TrainingBatch | list[TrainingBatch], state: ModelState, step: int, lr: float
    ) -> Stepped:
        new_state = None if state is self._shared_state else {name: part.numpy() for name, part in state.items()}
        try:
            with self._connection.collective():
                if self._shared_state is None:  # only now has a resumed run its weights
                    self._connection.broadcast(self._build(self.model.get_weights(), self.get_slots()))
                self._connection.broadcast((batches, new_state, step, lr))
                stepped = super().__call__(batches, state, step, lr)
        except WorkerLost:
            with interrupts.held(False):  # a signal that ended the others, and waits here, is the true cause
                raise
        self._shared_state = stepped.state
        return stepped


def _work_for_chief(connection: Connection) -> None:
    _machines(connection)
    with connection.collective():
        while order := connection.broadcast():
            if isinstance(order, _Build):
                model = Model(order.config.architecture(order.config.task.with_encoding(order.encoding)))
                step = DistributedStep(connection.strategy, model, order.config.optim, **order.keys)
                model.set_weights(order.weights)
                step.set_slots(order.slots)
                continue
            batches, new_state, number, lr = order
            if new_state is not None:
                state = model.as_state(new_state)
            state = step(batches, state, number, lr).state


def _machines(connection: Connection) -> list[str]:
    with connection.collective():
        return connection.all_gather(f"{device.current().name}, with {thread_count()} threads of {cpu_model()}")
