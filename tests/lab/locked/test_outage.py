"""A tracking server that goes away, and comes back."""

import os
import re
import shutil
import signal
from contextlib import ExitStack

import pytest

from seqexp.tracking.server import serving
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store
from tests.resume.conftest import here, straight  # noqa: F401
from tests.resume.runs import TEXT, TINY, essence


@pytest.fixture
def server(workspace, monkeypatch):
    """A real MLflow server, which can be stopped and started."""
    monkeypatch.setenv("XDG_STATE_HOME", str(workspace.folder / "state"))
    store, options = (
        Store(TrackingSettings(uri=workspace.uri)),
        ("--artifacts-destination", workspace.folder / "served"),
    )

    class Server(ExitStack):
        port = None

        def start(self):
            self.address = self.enter_context(serving(store, self.port, *map(str, options)))[0]
            self.port = int(self.address.rpartition(":")[2])

    with Server() as running:
        running.start()
        yield running


def test_a_server_that_goes_away_loses_nothing_and_never_sees_its_password_stored(
    workspace,
    straight,  # noqa: F811
    server,
    during_step,
    monkeypatch,
):
    import mlflow

    workspace.write("text.txt", TEXT)
    uri = f"tracking.uri={server.address.replace('://', '://me:s3cr%23t@')}"
    monkeypatch.setattr("seqexp.tracking.outbox.SEND_SECONDS", 0)
    during_step[45] = server.close
    lost = workspace.train(*TINY, uri, "tracking.outage_seconds=0.001", status=1)
    assert f"resume={lost.run_id}" in lost.err and "Traceback" not in lost.err
    down = workspace.refusal("train", *TINY, uri)
    assert "does not answer" in down

    # It goes on from this machine's checkpoint, and rides out a second outage.
    server.start()
    during_step.update({98: server.close, 105: server.start, 120: lambda: signal.raise_signal(signal.SIGTERM)})
    killed = workspace.command("train", f"resume={lost.run_id}", uri, status=143)
    client = mlflow.MlflowClient(server.address)
    assert re.search(r"from step 4[5-9]\b", killed.out) and "store is back" in killed.out
    assert client.get_run(lost.run_id).info.status == "KILLED"

    shutil.rmtree(workspace.folder / "state")  # as on another machine
    finished = workspace.command("train", f"resume={lost.run_id}", uri)
    assert essence(workspace, finished, client) == straight
    assert len(client.list_artifacts(lost.run_id, "checkpoints")) == 2
    assert "s3cr" not in down + "".join(one.out + one.err for one in (lost, killed, finished))
    assert not [path for path in workspace.folder.rglob("*") if path.is_file() and b"s3cr" in path.read_bytes()]
    del os.environ["SEQEXP_TRACKING_PASSWORD"]
