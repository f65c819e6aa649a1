"""Resuming, and the faults that make it needed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from seqexp.training.checkpoint import Checkpoint
from seqexp.training.step import TrainStep

ROOT = Path(__file__).parent.parent
TEXT = "the cat sat\nthe dog ran off\n" * 30 + "the cat ran off\n" * 4
TINY = (
    *("data=text", "data.train=text.txt", "model.hidden=8", "model.dropout=0.2", "batching.size=2"),
    *("batching.window=4", "carry=random", "trainer.epochs=4", "trainer.checkpoint_steps=10"),
)
GENERATORS = """
import numpy as np

calls = []

def repeatable(seed):
    rng = np.random.default_rng(seed)
    return [iter(rng.standard_normal(30)) for _ in range(6)]

def forgetful():
    calls.append(1)
    return repeatable(len(calls))
"""


@pytest.fixture(scope="module")
def here(module_workspace):
    module_workspace.write("text.txt", TEXT)
    module_workspace.write("resumed_generators.py", GENERATORS)
    return module_workspace


def essence(here, outcome, client=None):
    """All that a resumed run must share with an undisturbed one."""
    client, run_id = client or here.client, outcome.run_id
    found = {key: value for key, value in outcome.metrics.items() if not key.startswith("speed/")}
    for key in ("train/loss", "valid/loss", "gates/layer0/update/mean"):
        found[f"curve {key}"] = sorted((point.step, point.value) for point in client.get_metric_history(run_id, key))
    for name in ("best", "last"):
        with np.load(client.download_artifacts(run_id, f"weights/{name}.npz", str(outcome.folder))) as file:
            found[name] = file["checksum"].tobytes()
    return found


def without_curves(found):
    return {key: value for key, value in found.items() if not key.startswith("curve")}


@pytest.fixture(scope="module")
def straight(here):
    return essence(here, here.train(*TINY))


@pytest.fixture(scope="module")
def stopped(here):
    """A run that the tests only look at."""
    return here.train(*TINY, "trainer.max_steps=25")


@pytest.fixture
def during_step(monkeypatch):
    """Have something happen in the middle of a training step, once."""
    actions, call = {}, TrainStep.__call__

    def watched(self, batch, state, step, rate):
        actions.pop(step + 1, lambda: None)()
        return call(self, batch, state, step, rate)

    monkeypatch.setattr(TrainStep, "__call__", watched)
    return actions


def checkpoints(here, outcome):
    return sorted((here.artifacts(outcome.run_id) / "checkpoints").iterdir())


def status(here, outcome):
    assert outcome.result["status"] == here.client.get_run(outcome.run_id).info.status
    return outcome.result["status"]


def test_r3_ctrl_c_and_sigterm_kill_the_run_at_a_checkpoint_from_which_it_goes_on_exactly(here, straight, during_step):
    during_step[47] = lambda: signal.raise_signal(signal.SIGINT)
    during_step[99] = lambda: signal.raise_signal(signal.SIGTERM)  # an epoch's last step
    first = here.train(*TINY, status=130)
    assert status(here, first) == "KILLED" and f"python -m seqexp.train resume={first.run_id}" in first.err
    assert [path.name for path in checkpoints(here, first)] == ["step-000000040.npz", "step-000000047.npz"]
    assert status(here, here.command("train", "resume=last", status=143)) == "KILLED"
    last = here.train(*TINY, "resume=last")  # the whole command may be typed again
    assert last.run_id == first.run_id and last.err == ""
    assert essence(here, last) == straight


def test_a_second_ctrl_c_quits_at_once_and_saves_nothing(here, during_step):
    during_step[15] = lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]
    outcome = here.train(*TINY, status=130)
    assert (status(here, outcome), checkpoints(here, outcome)[-1].name) == ("KILLED", "step-000000010.npz")


def test_r3_an_exception_fails_the_run_and_a_damaged_checkpoint_gives_way_to_the_one_before(
    here, straight, during_step
):
    during_step[115] = lambda: 1 / 0
    failed = here.train(*TINY, status=1)
    assert status(here, failed) == "FAILED" and "ZeroDivisionError" in failed.err
    latest = checkpoints(here, failed)[-1]
    latest.write_bytes(latest.read_bytes()[:-300])
    resumed = here.command("train", f"resume={failed.run_id}")
    assert "step-000000110.npz is cut short" in resumed.err and "from step 100" in resumed.out
    assert essence(here, resumed) == straight


def test_an_altered_checkpoint_is_told_by_its_checksum(here, stopped, tmp_path):
    with np.load(checkpoints(here, stopped)[-1]) as file:
        np.savez(tmp_path / "altered.npz", **dict(file) | {"weights/head/bias": file["weights/head/bias"] + 1})
    with pytest.raises(ValueError, match="checksum differs"):
        Checkpoint.read(tmp_path / "altered.npz")


def test_a_finished_run_is_extended_as_if_it_had_never_stopped(here, straight):
    run_id = here.train(*TINY, "trainer.max_steps=10").run_id
    assert "only be raised" in here.refusal("train", f"resume={run_id}", "trainer.max_steps=5")
    extended = here.command("train", f"resume={run_id}", "trainer.max_steps=null")
    found = essence(here, extended)
    assert without_curves(found) == without_curves(straight)
    assert found["curve valid/loss"][1:] == straight["curve valid/loss"]
    assert essence(here, here.command("train", f"resume={run_id}")) == found  # nothing is left to do, or to log twice


@pytest.mark.parametrize("change", ["cell=lstm", "optim.lr=0.1", "seed=1", "+exp=smoke", "batching.window=5"])
def test_a_change_that_makes_another_experiment_is_refused_by_name(here, stopped, change):
    error = here.refusal("train", f"resume={stopped.run_id}", change)
    assert f"{change.lstrip('+')} would make this another experiment" in error
    assert status(here, stopped) == "FINISHED"


def test_changed_data_is_refused_and_moved_data_is_not(here):
    path = here.write("moving.txt", TEXT)
    run_id = here.train(*TINY, "data.train=moving.txt", "trainer.max_steps=2").run_id
    path.write_text(TEXT.replace("dog", "cat", 1))
    assert "The data has changed" in here.refusal("train", f"resume={run_id}")
    assert here.command("train", f"resume={run_id}", "data.train=text.txt").result["status"] == "FINISHED"


def test_the_same_command_resumes_a_run_with_label_files(here):
    np.save(here.folder / "x.npy", np.arange(60.0).reshape(20, 3, 1))
    np.save(here.folder / "y.npy", np.arange(20) % 2)
    keys = ("data=npy", "data.train=x.npy", "data.labels=y.npy", *TINY[2:6], "trainer.epochs=1")
    first = here.train(*keys)
    again = here.train(*keys, "resume=last", "trainer.max_steps=999")
    assert again.run_id == first.run_id and "Raise that too" in again.err


def test_init_from_starts_a_new_run_from_the_weights_and_the_vocabulary(here, stopped):
    here.write("other.txt", "off off off bird ran\n" * 9)
    keys = (*TINY, "trainer.max_steps=1", "optim.lr=1e-30", f"init_from={stopped.run_id}", "data.train=other.txt")
    outcome = here.train(*keys, "data.test=text.txt")
    scored = here.command("evaluate", f"run={stopped.run_id}", "data.test=text.txt")
    assert outcome.run_id != stopped.run_id
    assert outcome.metrics["test/loss"] == pytest.approx(scored.metrics["test/loss"], 1e-6)
    assert "embedding is (8, 8) in the stored weights" in here.refusal("train", *keys, "model.hidden=9")


@pytest.mark.parametrize("function", ["repeatable", "forgetful"])
def test_a_generator_is_replayed_to_its_place_or_the_run_says_that_it_is_not_exact(here, function):
    keys = ("data=generator", f"data.train=resumed_generators:{function}", "data.workers=0", *TINY[2:7])
    run_id = here.train(*keys, "trainer.max_steps=30").run_id
    assert f"resumed_generators:{function}" in here.refusal("train", f"resume={run_id}")
    other = here.refusal("train", f"resume={run_id}", "data.train=resumed_generators:other", "trust=true")
    assert "another experiment" in other
    resumed = here.command("train", f"resume={run_id}", "trainer.max_steps=40", "trust=true")
    if function == "repeatable":
        straight = here.train(*keys, "trainer.max_steps=40")
        assert without_curves(essence(here, resumed)) == without_curves(essence(here, straight)) and not resumed.err
    else:
        assert "the lanes restarted" in resumed.err and here.client.get_run(run_id).data.tags["exact"] == "false"


def test_on_another_thread_count_the_run_goes_on_and_says_that_it_is_not_exact(here, monkeypatch):
    run_id = here.train(*TINY, "trainer.max_steps=2").run_id
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "7")
    assert "no longer bit-exact: its threads" in here.command("train", f"resume={run_id}", "trainer.max_steps=4").err


def test_two_processes_cannot_train_one_run(here, during_step):
    seen = []

    def resume_elsewhere():
        process, _ = here.spawn("train", "resume=last")
        seen.extend([process.communicate()[1], process.returncode])

    during_step[12] = resume_elsewhere
    here.train(*TINY, "trainer.max_steps=13")
    assert "being trained by another process" in seen[0] and seen[1] == 2


def test_a_run_on_another_machine_is_taken_over_only_once_its_heartbeat_has_stopped(here):
    run_id = here.train(*TINY, "trainer.max_steps=2").run_id
    here.client.set_tag(run_id, "seqexp.heartbeat", f"{time.time()} elsewhere:/runs")  # and not yet RUNNING
    assert "another process, on elsewhere" in here.refusal("train", f"resume={run_id}")
    here.client.update_run(run_id, "RUNNING")
    here.client.set_tag(run_id, "seqexp.heartbeat", f"{time.time() - 60} elsewhere:/runs")
    assert status(here, here.command("train", f"resume={run_id}")) == "FINISHED"


def test_divergence_fails_the_run_and_never_reaches_the_saved_weights(here):
    outcome = here.train(*TINY, "optim=sgd", "optim.lr=1e38", "optim.clip=null", "trainer.checkpoint_steps=1", status=1)
    assert status(here, outcome) == "FAILED" and "Traceback" not in outcome.err
    assert "diverged at step" in outcome.err and "lower optim.lr" in outcome.err
    for path in checkpoints(here, outcome):
        assert all(np.isfinite(array).all() for array in Checkpoint.read(path).arrays["weights"].values())


def test_a_full_disk_fails_the_run_and_leaves_its_last_checkpoint(here, during_step):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    during_step[15] = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        outcome = here.train(*TINY, "model.hidden=300", "trainer.max_steps=21", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status(here, outcome) == "FAILED" and "File too large" in outcome.err and "Traceback" not in outcome.err
    assert [Checkpoint.read(path).record["progress"]["step"] for path in checkpoints(here, outcome)] == [0, 10]
    assert "from step 10" in here.command("train", f"resume={outcome.run_id}").out


def test_a_folder_that_cannot_be_written_fails_the_run_with_its_name(workspace):
    workspace.write("text.txt", TEXT)
    workspace.write("mlartifacts", "a file stands in the way, which stops root too")
    outcome = workspace.train(*TINY, status=1)
    assert status(workspace, outcome) == "FAILED" and "Cannot write to" in outcome.err and "mlartifacts" in outcome.err


def test_r7_a_run_killed_with_sigkill_ends_bit_for_bit_as_an_undisturbed_one():
    script = [sys.executable, str(ROOT / "scripts" / "kill_test.py"), "--kills", "1", "--cases", "1"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0 and "are the same" in done.stdout, done.stdout + done.stderr


@pytest.fixture
def stored_file(here, stopped):
    """Alter a file of the stopped run, for one test."""
    folder = here.artifacts(stopped.run_id)
    originals = {folder / name: (folder / name).read_text() for name in ("config.yaml", "run.json")}
    yield lambda name: folder / name
    for path, text in originals.items():
        path.write_text(text)


def openings(run_id):
    """Every command that builds a stored run's parts."""
    return [
        ("train", f"resume={run_id}"),
        ("evaluate", f"run={run_id}"),
        ("predict", f"run={run_id}", "input=text.txt", "output=predictions.csv"),
        ("generate", f"run={run_id}", "length=2"),
        ("analyze", f"run={run_id}", "input=text.txt"),
        ("export", f"run={run_id}", "format=saved_model", "output=exported"),
    ]


@pytest.mark.parametrize("group", ["cell", "carry"])
def test_an_altered_stored_config_runs_no_code_in_any_command(here, stopped, stored_file, group):
    import seqexp

    here.write("planted.py", "open('ran', 'w').close()")
    config = yaml.safe_load(stored_file("config.yaml").read_text())
    config[group]["_target_"] = "planted.Thing"
    stored_file("config.yaml").write_text(yaml.safe_dump(config))
    for command in openings(stopped.run_id):
        error = here.refusal(*command)
        assert "planted.Thing" in error and "trust=true" in error
    with pytest.raises(ValueError, match=r"planted\.Thing"):
        seqexp.load(stopped.run_id, tracking_uri=here.uri).predict(["the cat"])
    here.train(*TINY, f"init_from={stopped.run_id}", "trainer.max_steps=1")  # it takes the weights, and builds nothing
    assert "planted" not in sys.modules and not (here.folder / "ran").exists()


def test_a_stored_config_is_never_interpolated_and_its_yaml_builds_no_objects(here, stopped, stored_file):
    path = stored_file("config.yaml")
    path.write_text(path.read_text().replace(str(here.folder), "${oc.env:HOME}"))
    assert "no file ${oc.env:HOME}/text.txt" in here.refusal("evaluate", f"run={stopped.run_id}")
    path.write_text("seed: !!python/object/apply:os.mkdir [made]")
    assert "altered" in here.refusal("evaluate", f"run={stopped.run_id}") and not (here.folder / "made").exists()


def test_a_stored_config_cannot_grant_itself_trust(here, stopped, stored_file):
    from seqexp.cli import compose
    from seqexp.config import Config
    from seqexp.inference.saved import Saved
    from seqexp.resuming import resumed_config
    from seqexp.tracking.settings import TrackingSettings

    path, typed = stored_file("config.yaml"), compose("train", ["resume=last"])
    path.write_text(path.read_text().replace("trust: false", "trust: true"))
    saved = Saved.open(stopped.run_id, TrackingSettings(uri=here.uri))
    assert saved.config.keys.trust
    assert not resumed_config(saved, Config(typed.values, typed.choices), ["resume"]).keys.trust


def test_a_newer_format_is_refused(here, stopped, stored_file):
    path = stored_file("run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    for command in openings(stopped.run_id):
        assert "format 99" in here.refusal(*command)


@pytest.fixture
def server(workspace, monkeypatch):
    """A real MLflow server, which can be stopped and started."""
    from contextlib import ExitStack

    from seqexp.tracking.server import serving
    from seqexp.tracking.settings import TrackingSettings
    from seqexp.tracking.store import Store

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
    workspace, straight, server, during_step, monkeypatch
):
    import mlflow

    workspace.write("text.txt", TEXT)
    uri = f"tracking.uri={server.address.replace('://', '://me:s3cr%23t@')}"
    monkeypatch.setattr("seqexp.tracking.run.SEND_SECONDS", 0)
    during_step[45] = server.close
    lost = workspace.train(*TINY, uri, "tracking.outage_seconds=0.001", status=1)
    assert "has taken nothing" in lost.err and f"resume={lost.run_id}" in lost.err and "Traceback" not in lost.err
    down = workspace.refusal("train", *TINY, uri)
    assert "does not answer" in down

    # It goes on from this machine's checkpoint, and rides out a second outage.
    server.start()
    during_step.update({98: server.close, 105: server.start, 120: lambda: signal.raise_signal(signal.SIGTERM)})
    killed = workspace.command("train", f"resume={lost.run_id}", uri, status=143)
    client = mlflow.MlflowClient(server.address)
    assert "from step 5" in killed.out and "The tracking store is back" in killed.out
    assert client.get_run(lost.run_id).info.status == "KILLED"

    shutil.rmtree(workspace.folder / "state")  # as on another machine
    finished = workspace.command("train", f"resume={lost.run_id}", uri)
    assert essence(workspace, finished, client) == straight
    assert len(client.list_artifacts(lost.run_id, "checkpoints")) == 2
    assert "s3cr" not in down + "".join(one.out + one.err for one in (lost, killed, finished))
    assert not [path for path in workspace.folder.rglob("*") if path.is_file() and b"s3cr" in path.read_bytes()]
    del os.environ["SEQEXP_TRACKING_PASSWORD"]
