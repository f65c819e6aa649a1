"""`trainer.workers`: start or join a run's other workers, give them their step, and let them go at the end."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

from seqexp.base.machine import cpu_model, usable_cores
from seqexp.base.messages import log, log_to_terminal
from seqexp.config.run_config import Config
from seqexp.data.encoding import Encoding
from seqexp.errors import RunError, UserError, WorkerLost
from seqexp.nn import device
from seqexp.nn.model import Model
from seqexp.nn.process import thread_count
from seqexp.training.cluster import Cluster, srun_tasks
from seqexp.training.shared_step import LeadingStep, SharedStep, follow
from seqexp.training.step import TrainStep
from seqexp.training.team import Team

_SENT = ("cell", "block", "head", "carry", "optim")
"""The groups from which the other workers build their step."""


def place_in_cluster(typed: Config) -> Cluster | None:
    """The cluster that this process was started in, if any. Only its first worker returns: the others work and exit."""
    cluster = Cluster.given(typed.trainer.workers)
    if cluster and cluster.index:
        log.info(f"This is {cluster.name(cluster.index)}. The run is shown and stored by {cluster.name(0)}.")
        _assist(cluster)
        sys.exit(0)
    return cluster


def cluster_team(cluster: Cluster) -> AbstractContextManager[Team]:
    """Join the `cluster` as its first worker. Do so before anything can fail, or the others would wait in vain."""
    return _leading(Team(cluster))


@contextmanager
def team_for(config: Config, joined: Team | None) -> Iterator[tuple[Config, Team | None]]:
    """The cluster's team if one is `joined`, or else local workers if any are wanted; and the config with the count."""
    if joined:
        config = config.changed({"trainer.workers": joined.count})
    if (count := config.trainer.workers) > 1:
        check_lanes(count, config.batching.size)
        for group in _SENT:
            if config.values[group]["_target_"].startswith("__main__."):
                raise UserError(
                    f"trainer.workers={count}: the other workers cannot import a {group} that is defined in the "
                    "script or notebook itself. Move it to a module."
                )
    if joined or count == 1:
        yield config, joined
        return
    if srun_tasks() > 1:
        raise UserError(f"The run has trainer.workers={count}. Under srun, every task must be given that key again.")
    with _local_team(count) as team:
        yield config, team


def check_lanes(workers: int, lanes: int) -> None:
    """Refuse more workers than lanes."""
    if workers > lanes:
        raise UserError(
            f"trainer.workers={workers} divides the lanes, and there are only {lanes}. Use fewer workers, "
            "or a larger batching.size if the data can fill it."
        )


def training_step(config: Config, model: Model, precision: str, scan: str, team: Team | None) -> TrainStep:
    """The step of a run, on this process alone or with a `team`."""
    keys = {"seed": config.keys.seed, "precision": precision, "accumulate": config.trainer.accumulate, "scan": scan}
    if not team:
        return TrainStep(model, config.optim, **keys)  # type: ignore[arg-type]
    sent = config.using(config.code).changed({"data": None, "tracking": None})  # those two may hold passwords
    return LeadingStep(team, partial(_others_step, sent, model.encoding, keys), model, config.optim, **keys)


def _others_step(config: Config, encoding: Encoding, keys: dict[str, Any], team: Team) -> SharedStep:
    return SharedStep(team, Model(config.architecture(encoding)), config.optim, **keys)


@contextmanager
def _leading(team: Team) -> Iterator[Team]:
    ports = ", ".join(sorted({str(team.cluster.place(index)[1]) for index in range(team.count)}))
    log.warning(
        f"The {team.count} workers listen on every network interface, at the ports {ports}, and ask for no login. "
        "Whoever reaches those can run code as you: keep them behind a firewall."
    )
    machines = _machines(team)
    if other := next((index for index, one in enumerate(machines) if one != machines[0]), None):
        log.warning(
            f"The workers differ: the first has {machines[0]}, and {team.cluster.name(other)} {machines[other]}. "
            "All wait for the slowest, and their weights may part by rounding, so a resume is not bit-exact."
        )
    try:
        yield team
    finally:
        if team.in_step:
            with suppress(WorkerLost), team.together():
                team.exchanged(None)


def _machines(team: Team) -> list[str]:
    with team.together():
        return team.exchanged(f"{device.current().name}, with {thread_count()} threads of {cpu_model()}")


def _assist(cluster: Cluster) -> None:
    team = Team(cluster)
    # Python would hear of a signal only after the next order, which a long validation delays.
    for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
        signal.signal(number, signal.SIG_DFL)
    _machines(team)
    follow(team)


@contextmanager
def _local_team(count: int) -> Iterator[Team]:
    cluster, cores = Cluster.local(count), usable_cores()
    threads = int(os.getenv("TF_NUM_INTRAOP_THREADS") or max(cores // count, 1))
    if count > cores:
        log.warning(f"trainer.workers={count} is more than the {cores} cores here, so fewer workers would be quicker.")
    others: dict[int, subprocess.Popen[bytes]] = {}

    def check() -> None:
        for index, process in others.items():
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(0.1)
                how = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else "has failed"
                raise WorkerLost(f"Lost {cluster.name(index)}: it {how}. The other workers stop.")

    try:
        for index in range(1, count):
            own = {"TF_CONFIG": cluster.tf_config(index), "TF_NUM_INTRAOP_THREADS": str(threads)}
            others[index] = subprocess.Popen(
                [sys.executable, "-m", __name__],
                env=os.environ | own | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the first, which saves
            )
        with _leading(Team(cluster, threads, check)) as team:
            yield team
    finally:
        for process in others.values():
            process.kill()
            process.communicate()


def _work_locally() -> None:
    """A local worker leaves all talk to the first, and does not outlive it."""

    def leave_with_the_first() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=leave_with_the_first, daemon=True).start()
    log_to_terminal()
    log.setLevel("ERROR")
    try:
        _assist(Cluster.given(1))  # type: ignore[arg-type]
    except WorkerLost:
        leave_with_the_first()
    except (RunError, UserError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _work_locally()
