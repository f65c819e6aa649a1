"""The workers of a run as one of them sees them. They talk through `tf.distribute`, or on one machine through pipes."""

from __future__ import annotations

import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np

from seqexp.errors import UserError, WorkerLost
from seqexp.nn.graphs import Graph
from seqexp.nn.runtime import Tensor, start_quietly, tf
from seqexp.training.cluster import Cluster
from seqexp.training.meeting import meet
from seqexp.training.neighbours import GoneError, Pipes

_teams: list[Team] = []


class Team:
    """Joins the `cluster`, with so many `threads` if that is given. Every worker must then make the same calls.

    `check` raises if it knows that a worker has died, and how.
    """

    def __init__(self, cluster: Cluster, threads: int | None = None, check: Callable[[], None] = lambda: None) -> None:
        self.cluster, self.index, self.count, self._check = cluster, cluster.index, cluster.count, check
        self.in_step = True
        """Whether all are at the same call. After an error in mid-step they are not, and any further call may hang."""
        self._pipes: Pipes | None = None
        self._keys = count(1)
        self._summing = Graph(self.summed)  # a key holds for one shape, as a trace does
        # Else gRPC would take the workers' calls to a proxy that is meant for the web.
        os.environ["no_grpc_proxy"] = ",".join(cluster.place(index)[0] for index in range(self.count))  # noqa: SIM112
        try:
            if _teams:
                raise RuntimeError("TensorFlow joins one cluster for good")
            if threads:
                tf.config.threading.set_intra_op_parallelism_threads(threads)
            _take_one_gpu(cluster.index_on_host)
            spec = tf.train.ClusterSpec({"worker": list(cluster.addresses)})
            resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
                spec, task_type="worker", task_id=self.index, num_accelerators={"GPU": 0}, rpc_layer="grpc"
            )
            meet(cluster, check)
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        except RuntimeError as error:
            if isinstance(error, WorkerLost):
                raise
            raise UserError(
                f"trainer.workers={self.count} needs a process in which TensorFlow has not computed anything yet, "
                "and in this one it has. Run `python -m seqexp.train`, or call seqexp.fit first, and once."
            ) from None
        _teams.append(self)
        start_quietly()
        with self.together():
            self._pipes = Pipes.of(self.exchanged, self.index, self.count)

    def summed(self, values: Tensor) -> Tensor:
        """In a graph: the sum of every worker's `values`, which is the same on each to the bit.

        The strategy's own `all_reduce` takes a new key at each call, and TensorFlow keeps 800 bytes for each for ever.
        """
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=values,
                group_size=self.count,
                group_key=1 << 20,
                instance_key=next(self._keys),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            )

    def exchanged(self, own: Any = None) -> list[Any]:
        """What each worker has given, in their order, once all have come here."""
        return self._pipes.exchanged(own) if self._pipes else self._exchanged_by_sums(own)

    @contextmanager
    def together(self) -> Iterator[None]:
        """For calls that need every worker. The loss of one is raised as `WorkerLost`."""
        self.in_step, errors = False, tf.errors
        try:
            yield
        except GoneError as error:
            raise self._loss_of(set(error.args)) from None
        except (
            errors.UnavailableError,
            errors.AbortedError,
            errors.CancelledError,
            errors.DeadlineExceededError,
        ) as error:
            raise self._loss_of(set(map(int, re.findall(r"/job:worker/replica:0/task:(\d+)", error.message)))) from None
        self.in_step = True

    def _loss_of(self, named: set[int]) -> WorkerLost:
        if self._pipes:
            self._pipes.close()
        self._check()
        who = ", ".join(map(self.cluster.name, sorted(named - {self.index}))) or "a worker"
        return WorkerLost(f"Lost {who}: it has died, or cannot be reached. The other workers stop.")

    def _exchanged_by_sums(self, own: Any) -> list[Any]:
        """Each fills its own stretch of zeros, and those are summed: first for the sizes, then for the bytes."""
        data, sizes = pickle.dumps(own, pickle.HIGHEST_PROTOCOL), np.zeros(self.count, np.int64)
        sizes[self.index] = len(data)
        edges = [0, *accumulate(self._summing(sizes).numpy().tolist())]
        words = np.zeros(_rounded_up(edges[-1] // 8 + 1), np.int64)
        words.view(np.uint8)[edges[self.index] : edges[self.index + 1]] = np.frombuffer(data, np.uint8)
        everything = self._summing(words).numpy().view(np.uint8)
        return [pickle.loads(everything[begin:end].data) for begin, end in pairwise(edges)]


def _rounded_up(size: int) -> int:
    """By a quarter at most, so that few sizes occur."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return -(-size // unit) * unit


def _take_one_gpu(index: int) -> None:
    if gpus := tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices(gpus[index % len(gpus)], "GPU")
