"""MLflow's own server, on loopback."""

from __future__ import annotations

import hashlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import psutil
import requests
from annotated_types import Interval

from seqexp.errors import RunError, UserError
from seqexp.tracking.client import ENVIRONMENT
from seqexp.tracking.store import Store

HOST = "127.0.0.1"
USUAL_PORT = 5000


@dataclass(frozen=True)
class Serving:
    """The keys of `ui`.

    Args:
        port: The port to serve on. null is 5000, or any free port if that is taken.
    """

    port: Annotated[int, Interval(ge=1, le=65535)] | None = None


@contextmanager
def serving(store: Store, port: int | None, *options: str) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """The server's address and process, once it answers. With no port, it takes a free one."""
    if port and not free_port(port):
        raise UserError(f"port={port} is in use. Choose another, or leave the key out.")
    port = port or free_port(0)
    # With one worker and no job runner it takes 0.5 GB, and not 3.5. The URI may hold a password: no argument for it.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": store.secret_uri}
    app = _app_name(store)
    command = [sys.executable, "-m", "mlflow", "server", f"--host={HOST}", f"--port={port}", f"--app-name={app}"]
    command += ["--workers=1", *options]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryDirectory() as folder:
        _declare_app(app, Path(folder))
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        server = psutil.Popen(command, env=ENVIRONMENT | os.environ | environment, stdout=output, stderr=output)
        try:
            while not _answers(f"http://{HOST}:{port}"):
                if server.poll() is not None:
                    output.seek(0)
                    raise RunError(f"MLflow's server did not start:\n{output.read()[-1500:].decode(errors='replace')}")
                time.sleep(0.2)
            yield f"http://{HOST}:{port}", server  # type: ignore[misc]
        finally:
            _stop(server)


def running_ui(store: Store) -> str | None:
    """The address at which a process of this machine is serving the store, if one is."""
    for process in psutil.process_iter(["cmdline"]):
        command = process.info["cmdline"] or []
        if f"--app-name={_app_name(store)}" in command:
            port = next(part.removeprefix("--port=") for part in command if part.startswith("--port="))
            return f"http://{HOST}:{port}"
    return None


def free_port(port: int) -> int | None:
    """The port, if it is free. For 0, any free one."""
    with suppress(OSError), socket.create_server((HOST, port)) as probe:
        return probe.getsockname()[1]
    return None


def _app_name(store: Store) -> str:
    """Each store has its own, so that its server can be found among the machine's processes."""
    return f"seqexp-{hashlib.sha256(store.uri.encode()).hexdigest()[:12]}"


def _declare_app(name: str, folder: Path) -> None:
    """MLflow finds an app only through the entry points of the packages on its path."""
    package = folder / "seqexp_ui.dist-info"
    package.mkdir()
    (package / "entry_points.txt").write_text(f"[mlflow.app]\n{name} = seqexp.tracking.ui_app:app\n")


def _answers(address: str) -> bool:
    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False  # no proxy for loopback
        return session.get(f"{address}/health", timeout=2).ok
    return False


def _stop(server: psutil.Process) -> None:
    """Its workers too: they would outlive it, and keep the port."""
    with suppress(psutil.NoSuchProcess):
        family = [*server.children(recursive=True), server]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for process in psutil.wait_procs(family, timeout=5)[1]:
            process.kill()
