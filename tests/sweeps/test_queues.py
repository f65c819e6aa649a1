"""Submitting to Slurm, whose commands are scripts here. tests/lab/test_slurm.py runs the real ones."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from seqexp.errors import UserError
from seqexp.sweeps import queues

POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
COMMANDS = {
    "srun": "",
    "sbatch": """
        if [ -e refusal ]; then cat refusal >&2; exit 1; fi
        env > environment
        id=$(($(wc -l < queue) + 1)); echo $id >> queue; echo "Submitted batch job $id"
    """,
    "squeue": '[ -n "$SQUEUE_PARTITION" ] || cat queue',
    "scancel": '[ -n "$SCANCEL_PARTITION" ] || echo "$@" > cancelled',
}
JOB = SimpleNamespace(job=SimpleNamespace(trial=SimpleNamespace(name="seed=0")))


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    for name, script in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "queue").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(queues, "_SQUEUE_SECONDS", 0)
    launcher = {"submitit_folder": str(tmp_path / "jobs"), "nodes": 1, "tasks_per_node": 1, "cpus_per_task": 1}
    with closing(queues.SlurmQueue(launcher | {"array_parallelism": 9}, (), 9, SimpleNamespace(file=None))) as queue:
        yield queue


@pytest.mark.parametrize("reason", ["QOSMaxSubmitJobPerUserLimit", "AssocGrpSubmitJobsLimit", ""])
def test_a_job_over_the_limit_is_submitted_once_there_is_room(slurm, tmp_path, reason):
    first = slurm.start(JOB)
    (tmp_path / "refusal").write_text(f"{reason}\n{POLICY}")
    second = slurm.start(JOB)
    (tmp_path / "refusal").unlink()
    (tmp_path / "queue").write_text("another\n")
    assert slurm.wait([first, second]) == [first]
    assert (tmp_path / "queue").read_text().split() == ["another", "2"] and not (tmp_path / "cancelled").exists()


def test_a_sweep_that_waits_for_room_can_be_interrupted(slurm, tmp_path):
    (tmp_path / "refusal").write_text(f"AssocMaxSubmitJobLimit\n{POLICY}")
    waiting = slurm.start(JOB)
    (tmp_path / "refusal").unlink()
    slurm.interrupt()
    assert slurm.wait([waiting]) == [waiting] and not (tmp_path / "queue").read_text()


def test_a_job_that_could_never_run_is_refused(slurm, tmp_path):
    (tmp_path / "refusal").write_text(f"QOSMaxWallDurationPerJobLimit\n{POLICY}")
    with pytest.raises(UserError, match=r"QOSMaxWallDurationPerJobLimit(?s:.*)hydra\.launcher"):
        slurm.start(JOB)


def test_a_trial_gets_the_users_settings_and_nothing_of_the_job_that_submits_it(slurm, tmp_path, monkeypatch):
    of_the_job = {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SLURM_CPU_BIND", "SRUN_CPUS_PER_TASK", "CUDA_VISIBLE_DEVICES"}
    of_the_user = {"SLURM_CONF", "SBATCH_ACCOUNT", "SEQEXP_TRACKING_PASSWORD"}
    for name in of_the_job | of_the_user:
        monkeypatch.setenv(name, "7")
    slurm.start(JOB)
    passed = {line.partition("=")[0] for line in (tmp_path / "environment").read_text().splitlines()}
    assert passed & (of_the_job | of_the_user) == of_the_user
    assert of_the_job | of_the_user <= os.environ.keys()


def test_the_users_filters_hide_no_job(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    monkeypatch.setenv("SCANCEL_PARTITION", "other")
    lost, queued = slurm.start(JOB), slurm.start(JOB)
    (tmp_path / "queue").write_text("2\n")
    assert slurm.wait([lost, queued]) == [lost]
    slurm.interrupt()
    assert (tmp_path / "cancelled").read_text().split() == ["2"]
