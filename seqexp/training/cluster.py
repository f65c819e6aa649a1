"""Which processes train a run together: those that TF_CONFIG lists, those that srun started, or local ones."""

from __future__ import annotations

import json
import os
import socket
from contextlib import ExitStack
from dataclasses import dataclass

from seqexp.errors import UserError
from seqexp.nn.runtime import tf

_EXAMPLE = '{"cluster": {"worker": ["a:7000", "b:7000"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    """Each worker's `host:port`, and the `index` of this process among them. Worker 0 is the first."""

    addresses: tuple[str, ...]
    index: int = 0

    @classmethod
    def local(cls, count: int) -> Cluster:
        """So many workers on this machine, at ports that are free."""
        with ExitStack() as stack:
            held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
            return cls(tuple(f"127.0.0.1:{one.getsockname()[1]}" for one in held))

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

    def tf_config(self, index: int) -> str:
        """The TF_CONFIG of one of the workers."""
        return json.dumps({"cluster": {"worker": self.addresses}, "task": {"type": "worker", "index": index}})


def srun_tasks() -> int:
    """The tasks of the srun that started this process, or else 1."""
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
