"""An MLflow server with logins, PostgreSQL, a gateway that fails on demand, and disks that others do not see."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests

from seqexp.tracking.server import HOST, free_port

PASSWORD = "twelve-letters"
LOGINS = """[mlflow]
default_permission = READ
database_uri = sqlite:///logins.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""


@contextmanager
def listening(command, port, folder, **options):
    with open(folder / f"{port}.log", "w+") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, start_new_session=True, **options)
        try:
            while True:
                with socket.socket() as probe:
                    if not probe.connect_ex((HOST, port)):
                        break
                assert process.poll() is None, Path(output.name).read_text()
                time.sleep(0.1)
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@contextmanager
def mlflow_with_logins(folder):
    """Serves the folder's mlflow.db. It has mounts of its own, so `empty_disk` hides nothing from it."""
    (folder / "logins.ini").write_text(LOGINS)
    environment = os.environ | {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "logins.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "for this test",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    port = free_port(0)
    options = f"--app-name basic-auth --backend-store-uri sqlite:///mlflow.db --host {HOST} --port {port} --workers 1"
    command = ["unshare", "--mount", sys.executable, "-m", "mlflow", "server", *options.split()]
    with listening(command, port, folder, env=environment):
        requests.get(f"http://{HOST}:{port}/health", timeout=120).raise_for_status()
        yield f"{HOST}:{port}"


@contextmanager
def postgres(folder):
    """Gives its URI and its process."""
    if not (initdb := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        pytest.skip("PostgreSQL is not installed")
    tools, port = Path(initdb).resolve().parent, free_port(0)
    as_nobody = ["unshare", "--map-user=65534", "--map-group=65534"]  # it refuses to run as root
    (folder / "password").write_text(PASSWORD)
    options = ["-D", "data", "-U", "ada", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
    subprocess.run([*as_nobody, tools / "initdb", *options], cwd=folder, check=True, capture_output=True)
    command = [*as_nobody, tools / "postgres", "-D", "data", "-F", "-h", HOST, "-p", str(port), "-k", ""]
    with listening(command, port, folder) as process:
        subprocess.run(
            f"until {tools}/pg_isready -q -h {HOST} -p {port}; do sleep 0.1; done", shell=True, timeout=60, check=True
        )
        yield f"postgresql+psycopg://ada:{PASSWORD}@{HOST}:{port}/postgres", process


@contextmanager
def empty_disk(folder, size="64m"):
    """An empty disk in the folder's place: another machine's, or a small one."""
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Gateway(ThreadingHTTPServer):
    """Passes requests on. While `answering` is clear it holds them, and `unavailable(path)` turns one into a 503."""

    def __init__(self, target):
        super().__init__((HOST, 0), _Relay)
        self.target, self.address = target, f"{HOST}:{self.server_port}"
        self.answering, self.unavailable = threading.Event(), lambda path: False
        self.answering.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self):
        """Without looking up the host's name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        body, status, content = self.rfile.read(int(self.headers.get("Content-Length", 0))), 503, b""
        self.server.answering.wait()
        if not self.server.unavailable(self.path):
            address = f"http://{self.server.target}{self.path}"
            answer = requests.request(self.command, address, headers=dict(self.headers), data=body)
            status, content = answer.status_code, answer.content
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *_):
        pass
