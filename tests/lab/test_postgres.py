"""A store in PostgreSQL, with no server in front of it."""

import os
import signal

import pytest

from tests.lab.servers import PASSWORD, empty_disk, postgres
from tests.resume.runs import TEXT, TINY

SHORT = (*TINY, "trainer.max_steps=3")


@pytest.fixture(scope="module")
def database(tmp_path_factory, module_workspace):
    module_workspace.write("text.txt", TEXT)
    with postgres(tmp_path_factory.mktemp("postgres")) as (uri, process):
        yield f"tracking.uri={uri}", process
    os.environ.pop("SEQEXP_TRACKING_PASSWORD", None)


def test_runs_keep_their_files_in_a_shared_folder_and_a_machine_without_it_is_refused(database, module_workspace):
    import mlflow

    here, (uri, _) = module_workspace, database
    assert "tracking.artifacts" in here.refusal("train", *SHORT, uri)
    sweep = ("-m", *SHORT, "seed=0", "tracking.sweep=s", uri)
    (trial,) = here.train(*sweep, "tracking.artifacts=shared disk").result["trials"]
    assert (here.folder / "shared disk" / trial["run_id"] / "artifacts/weights/best.npz").exists()
    later = here.train(*SHORT, uri)
    assert here.command("evaluate", f"run={trial['run_id']}", uri).metrics["test/loss"] == later.metrics["test/loss"]

    client = mlflow.MlflowClient(uri.partition("=")[2])
    client.set_terminated(trial["run_id"], "KILLED")
    with empty_disk(here.folder / "shared disk") as other:
        assert str(other) in here.refusal("train", *SHORT, uri)
        assert str(other) in here.refusal("evaluate", "run=last", uri)
        assert str(other) in here.train(*sweep, status=1).err
        assert not list(other.iterdir())
    assert here.train(*sweep).result["trials"] == [trial]


def test_a_database_that_refuses_hangs_or_is_down_is_an_error_before_mlflow_retries(
    database, module_workspace, monkeypatch
):
    monkeypatch.setattr("mlflow.MlflowClient", lambda *_: pytest.fail("it would retry for two minutes"))
    here, (uri, process) = module_workspace, database
    wrong = here.refusal("train", *SHORT, uri.replace(PASSWORD, "guess"))
    assert "password authentication failed" in wrong and "guess" not in wrong
    process.send_signal(signal.SIGSTOP)
    assert "does not answer" in here.refusal("train", *SHORT, uri)
    process.kill()
    process.wait()
    assert "Connection refused" in here.refusal("train", *SHORT, uri)
