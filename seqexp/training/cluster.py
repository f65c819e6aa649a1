"""A cluster: the processes that TF_CONFIG lists or srun has started, and this one's connection to them."""

from __future__ import annotations

import json
import os
import pickle
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np
import psutil

from seqexp.backend.graphs import Graph
from seqexp.backend.runtime import Tensor, start_quietly, tf
from seqexp.errors import UserError, WorkerLost

_EXAMPLE = '{"cluster": {"worker": ["a:7000", "b:7000"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    """Each worker's `host:port`, and the `index` of this process among them. Worker 0 is the chief."""

    addresses: tuple[str, ...]
    index: int = 0

    @classmethod
    def given(cls, wanted: int) -> Cluster | None:
        """The cluster that this process was started in, if any. `wanted` is `trainer.workers`.

        The tasks of an srun may well be runs of their own, so they are a cluster only where several are wanted.
        """
        found, source = _from_tf_config(), "TF_CONFIG lists"
        if not found and wanted > 1 and srun_tasks() > 1:
            found, source = _from_srun(), "srun has started"
        if found and wanted not in (1, found.count):
            raise UserError(f"trainer.workers={wanted}, and {source} {found.count} workers. Make the two agree.")
        return found

    @property
    def count(self) -> int:
        """How many workers there are."""
        return len(self.addresses)

    def place(self, index: int) -> tuple[str, int]:
        """The host and the port of a worker."""
        host, _, port = self.addresses[index].rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def index_on_host(self) -> int:
        """The workers on this one's machine that come before it."""
        return sum(self.place(other)[0] == self.place(self.index)[0] for other in range(self.index))

    def name(self, index: int) -> str:
        """A worker as a message names it."""
        return f"worker {index} ({self.addresses[index]})"


class Connection:
    """Joins the `cluster` with one replica, once all have come. Every worker must then make the same calls."""

    _joined = False

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.in_sync = True
        """Whether all are at the same call. After an error in mid-step they are not, and any further call may hang."""
        self._keys = count(1)
        self._sum = Graph(self._sum_on_host)  # a key holds for one shape, as a trace does
        # Else gRPC would take the workers' calls to a proxy that is meant for the web.
        os.environ["no_grpc_proxy"] = ",".join(cluster.place(at)[0] for at in range(cluster.count))  # noqa: SIM112
        try:
            if Connection._joined:
                raise RuntimeError("TensorFlow joins one cluster for good")
            with default_signals():
                self.strategy = _strategy(cluster)
        except RuntimeError:
            raise UserError(
                f"A cluster of trainer.workers={cluster.count} needs a process in which TensorFlow has not computed "
                "anything yet. Run `python -m seqexp.train`, or call seqexp.fit first, and once."
            ) from None
        except tf.errors.OpError as error:
            raise WorkerLost(
                f"The cluster did not start for {cluster.name(cluster.index)}: {error.message}\n"
                "Start the same command on every worker, and see that their ports are free and can be reached."
            ) from None
        Connection._joined = True
        start_quietly()

    @contextmanager
    def collective(self) -> Iterator[None]:
        """For calls that need every worker. The loss of one is raised as `WorkerLost`."""
        errors = tf.errors
        self.in_sync = False
        try:
            yield
        except (
            errors.UnavailableError,
            errors.AbortedError,
            errors.CancelledError,
            errors.DeadlineExceededError,
        ) as error:
            named = set(map(int, re.findall(r"/job:worker/replica:0/task:(\d+)", error.message)))
            who = ", ".join(map(self.cluster.name, sorted(named - {self.cluster.index}))) or "a worker"
            raise WorkerLost(f"Lost {who}: it has died, or cannot be reached. The other workers stop.") from None
        self.in_sync = True

    def broadcast(self, value: Any = None) -> Any:
        """The chief's `value`."""
        return self.all_gather(value)[0]

    def all_gather(self, value: Any) -> list[Any]:
        """Every worker's `value`. Each fills its own stretch of zeros, and those are summed: sizes, and then bytes."""
        index = self.cluster.index
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        sizes = np.zeros(self.cluster.count, np.int64)
        sizes[index] = len(data)
        edges = [0, *accumulate(self._sum(sizes).numpy().tolist())]
        words = np.zeros(1 << (edges[-1] // 8).bit_length(), np.int64)  # a power of two, so that few shapes occur
        words.view(np.uint8)[edges[index] : edges[index + 1]] = np.frombuffer(data, np.uint8)
        everything = self._sum(words).numpy().view(np.uint8)
        return [pickle.loads(everything[begin:end].data) for begin, end in pairwise(edges)]

    def _sum_on_host(self, values: Tensor) -> Tensor:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=values,
                group_size=self.cluster.count,
                group_key=1 << 20,
                instance_key=next(self._keys),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            )


def _strategy(cluster: Cluster) -> Any:
    """The workers of a machine take one of its GPUs each."""
    if gpus := tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices(gpus[cluster.index_on_host % len(gpus)], "GPU")
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(cluster.addresses)}),
        task_type="worker",
        task_id=cluster.index,
        num_accelerators={"GPU": 1 if gpus else 0},
        rpc_layer="grpc",
    )
    options = tf.distribute.experimental.CommunicationOptions(implementation="NCCL" if gpus else "RING")
    return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)


@contextmanager
def default_signals() -> Iterator[None]:
    """Inside, Ctrl-C and SIGTERM end the process at once. Python's handlers cannot run while TensorFlow waits."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def srun_tasks() -> int:
    """The tasks of the srun that started this process, or else 1. What is typed in `srun --pty bash` runs only once."""
    task = int(os.getenv("SLURM_TASK_PID") or os.getpid())
    with suppress(psutil.Error):  # SLURM_PTY_PORT would not tell: an srun that is typed in that shell inherits it
        if task != os.getpid() and psutil.Process(task).terminal():
            return 1
    return int(os.getenv("SLURM_STEP_NUM_TASKS") or 1)


def _from_tf_config() -> Cluster | None:
    try:
        config = json.loads(os.getenv("TF_CONFIG") or "{}")
        jobs = config.get("cluster") or {}
        if sum(map(len, jobs.values())) < 2:
            return None
        tasks = [(job, index) for job in ("chief", "worker") for index in range(len(jobs.get(job, ())))]
        others = sorted(job for job in jobs.keys() - {"chief", "worker"} if jobs[job])
        own = others or tasks.index((config["task"]["type"], int(config["task"].get("index", 0))))
        addresses = tuple(jobs[job][index] for job, index in tasks)
        ports = [Cluster(addresses).place(index)[1] for index in range(len(addresses))]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            f"TF_CONFIG must be JSON that lists each worker's host:port, and names this task among them: {_EXAMPLE}"
        ) from None
    if isinstance(own, list):
        raise UserError(f"TF_CONFIG has the job {own[0]}, for which there is no work. Keep only chief and worker.")
    if len(set(addresses)) < len(addresses) or not all(0 < port < 1 << 16 for port in ports):
        raise UserError(f"TF_CONFIG must give each worker a port of its own, and has {', '.join(addresses)}.")
    return Cluster(addresses, own)


def _from_srun() -> Cluster:
    """The ports follow from the job and the step, so that runs which share a node seldom want the same."""
    job, step, on_node = (int(os.environ[f"SLURM_{name}"]) for name in ("JOB_ID", "STEP_ID", "LOCALID"))
    port = 20_000 + (job * 7 + step) % 180 * 64
    # The resolver lists only the tasks that it can give a GPU, and takes their ranks to run node by node.
    as_if = {"gpus_per_node": srun_tasks(), "gpus_per_task": 1, "auto_set_gpu": False}
    resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(port_base=port, **as_if)
    addresses = tuple(resolver.cluster_spec().job_tasks("worker"))
    return Cluster(addresses, addresses.index(f"{os.environ['SLURMD_NODENAME']}:{port + on_node}"))
