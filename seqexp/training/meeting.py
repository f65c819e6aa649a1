"""Workers wait here until all are ready. TensorFlow's own wait names nobody, and hears neither Ctrl-C nor a death."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from seqexp.errors import UserError, WorkerLost
from seqexp.training.cluster import Cluster

PATIENCE_SECONDS = 300
_GO = b"go"


def meet(cluster: Cluster, check: Callable[[], None]) -> None:
    """Return on all workers at once. Meanwhile the first calls `check`, which raises if one will never come."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    if cluster.index:
        _listener(cluster).close()
        _report(cluster, deadline)
    else:
        _await_others(cluster, deadline, check)


def _await_others(cluster: Cluster, deadline: float, check: Callable[[], None]) -> None:
    come: dict[int, socket.socket] = {}
    with ExitStack() as stack:
        with _listener(cluster) as listener:
            listener.settimeout(0.2)
            while missing := [index for index in range(1, cluster.count) if index not in come]:
                check()
                if time.monotonic() > deadline:
                    raise _not_there(", ".join(map(cluster.name, missing)))
                with suppress(OSError, ValueError):
                    line = stack.enter_context(listener.accept()[0])
                    line.settimeout(5)
                    if (index := int(line.recv(16))) in missing:
                        come[index] = line
        for index, line in come.items():
            try:
                line.sendall(_GO)
                answered = line.recv(len(_GO)) == _GO
            except OSError:
                answered = False
            if not answered:
                raise WorkerLost(f"Lost {cluster.name(index)} while waiting for the others. Start them all again.")


def _report(cluster: Cluster, deadline: float) -> None:
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(cluster.place(0), timeout=5) as line:
            line.sendall(str(cluster.index).encode())
            line.settimeout(PATIENCE_SECONDS)
            if line.recv(len(_GO)) != _GO:
                raise WorkerLost(f"The run has not begun: {cluster.name(0)} stopped waiting. Its output says why.")
            line.sendall(_GO)
            return
        time.sleep(0.1)
    raise _not_there(cluster.name(0))


def _listener(cluster: Cluster) -> socket.socket:
    """On every interface, as TensorFlow's server will."""
    host, port = cluster.place(cluster.index)
    try:
        return socket.create_server(("", port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"Port {port}, for {cluster.name(cluster.index)}, cannot be opened: {os.strerror(error.errno or 0)}. "
            "Start again, with another port if TF_CONFIG names this one."
        ) from None


def _not_there(who: str) -> WorkerLost:
    return WorkerLost(
        f"No word from {who} in {PATIENCE_SECONDS} seconds. Start the same command on every worker, "
        "and see that they can reach each other's ports."
    )
