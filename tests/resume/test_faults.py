"""Crashes, damaged files, rivals and a full disk."""

import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

from seqexp.training.checkpoint import Checkpoint, Damaged
from tests.resume.runs import TEXT, TINY, checkpoints, essence, status

ROOT = Path(__file__).parents[2]


def test_an_exception_fails_the_run_and_a_damaged_checkpoint_gives_way_to_the_one_before(here, straight, during_step):
    during_step[115] = lambda: 1 / 0
    failed = here.train(*TINY, status=1)
    assert status(here, failed) == "FAILED" and "ZeroDivisionError" in failed.err
    latest = checkpoints(here, failed)[-1]
    latest.write_bytes(latest.read_bytes()[:-300])
    resumed = here.command("train", f"resume={failed.run_id}")
    assert "step-000000110.npz" in resumed.err and "step 100" in resumed.out
    assert essence(here, resumed) == straight


def test_an_altered_checkpoint_is_told_by_its_checksum(here, stopped, tmp_path):
    with np.load(checkpoints(here, stopped)[-1]) as file:
        np.savez(tmp_path / "altered.npz", **dict(file) | {"weights/head/bias": file["weights/head/bias"] + 1})
    with pytest.raises(Damaged, match=r"altered\.npz"):
        Checkpoint.read(tmp_path / "altered.npz")


def test_two_processes_cannot_train_one_run(here, during_step):
    seen = []

    def resume_elsewhere():
        process, _ = here.spawn("train", "resume=last")
        seen.extend([process.communicate()[1], process.returncode])

    during_step[12] = resume_elsewhere
    run_id = here.train(*TINY, "trainer.max_steps=13").run_id
    assert run_id in seen[0] and seen[1] == 2


def test_a_run_on_another_machine_is_taken_over_only_once_its_heartbeat_has_stopped(here):
    run_id = here.train(*TINY, "trainer.max_steps=2").run_id
    here.client.set_tag(run_id, "seqexp.heartbeat", f"{time.time()} elsewhere:/runs")  # and not yet RUNNING
    assert "elsewhere" in here.refusal("train", f"resume={run_id}")
    here.client.update_run(run_id, "RUNNING")
    here.client.set_tag(run_id, "seqexp.heartbeat", f"{time.time() - 60} elsewhere:/runs")
    assert status(here, here.command("train", f"resume={run_id}")) == "FINISHED"


def test_divergence_fails_the_run_and_never_reaches_the_saved_weights(here):
    outcome = here.train(*TINY, "optim=sgd", "optim.lr=1e38", "optim.clip=null", "trainer.checkpoint_steps=1", status=1)
    assert status(here, outcome) == "FAILED" and "Traceback" not in outcome.err
    assert "optim.lr" in outcome.err and "1e+38" in outcome.err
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
    assert [Checkpoint.read(path).record["progress"]["step"] for path in checkpoints(here, outcome)] == [10]
    assert "from step 10" in here.command("train", f"resume={outcome.run_id}").out


def test_a_run_that_is_deleted_as_it_trains_stops_at_once_and_goes_on_when_restored(here, during_step, monkeypatch):
    monkeypatch.setattr("seqexp.tracking.outbox.SEND_SECONDS", 0)
    during_step[5] = lambda: here.client.delete_run(here.runs()[0].info.run_id)
    outcome = here.train(*TINY, "trainer.max_steps=60", status=1)
    assert "deleted" in outcome.err and "Trying for" not in outcome.err
    here.client.restore_run(outcome.run_id)
    assert status(here, here.command("train", f"resume={outcome.run_id}")) == "FINISHED"


def test_weights_that_numpy_2_1_wrote_with_a_stray_array_open(here, stopped, tmp_path):
    with np.load(path := checkpoints(here, stopped)[-1]) as file, zipfile.ZipFile(tmp_path / "old.npz", "w") as old:
        for name, array in {"allow_pickle": np.array(False), **file}.items():
            with old.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    assert Checkpoint.read(tmp_path / "old.npz").record == Checkpoint.read(path).record


def test_a_folder_that_cannot_be_written_fails_the_run_with_its_name(workspace):
    workspace.write("text.txt", TEXT)
    workspace.write("mlartifacts", "a file stands in the way, which stops root too")
    outcome = workspace.train(*TINY, status=1)
    assert status(workspace, outcome) == "FAILED" and "mlartifacts" in outcome.err


def test_a_run_killed_with_sigkill_ends_bit_for_bit_as_an_undisturbed_one():
    script = [sys.executable, str(ROOT / "scripts" / "kill_test.py"), "--kills", "1", "--cases", "1"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0 and "are the same" in done.stdout, done.stdout + done.stderr
