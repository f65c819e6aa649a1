"""Who the workers are, and what is refused before any starts. tests/lab/test_workers.py starts them."""

import json
import os
import pty
import subprocess

import pytest

from seqexp.errors import UserError
from seqexp.training.cluster import Cluster

SRUN = {"JOB_ID": 5, "STEP_ID": 0, "STEP_NUM_TASKS": 3, "STEP_NODELIST": "n[09-10]", "STEP_TASKS_PER_NODE": "2,1"}


def tf_config(kind="worker", index=0, **jobs):
    return json.dumps({"cluster": jobs, "task": {"type": kind, "index": index}})


def test_tf_configs_chief_is_the_first_and_each_worker_knows_its_place_on_its_host(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", tf_config(index=1, worker=["[::1]:7", "a:8"], chief=["a:7"]))
    cluster = Cluster.given(1)
    assert cluster == Cluster(("a:7", "[::1]:7", "a:8"), 2) and cluster.index_on_host == 1
    assert cluster.place(1) == ("::1", 7)
    monkeypatch.setenv("TF_CONFIG", tf_config(worker=["a:7"]))
    assert Cluster.given(2) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{'cluster': {}}", "TF_CONFIG"),
        ("[]", "TF_CONFIG"),
        (tf_config(worker=["a", "b"]), "TF_CONFIG"),
        (tf_config(index=2, worker=["a:7", "b:7"]), "TF_CONFIG"),
        (tf_config(worker=["a:7", "a:7"]), "TF_CONFIG.*a:7, a:7"),
        (tf_config(worker=["a:7"], ps=["b:7"]), r"TF_CONFIG.*\bps\b"),
        (tf_config(worker=["a:7", "b:7", "c:7"]), "trainer.workers=2.*TF_CONFIG.*3"),
    ],
)
def test_a_faulty_tf_config_is_refused(monkeypatch, text, cause):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(UserError, match=cause):
        Cluster.given(2)


def test_sruns_tasks_are_workers_only_on_request_and_in_any_order_of_ranks(monkeypatch):
    for name, value in (SRUN | {"PROCID": 1, "LOCALID": 0}).items():  # --distribution=cyclic
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("SLURMD_NODENAME", "n10")
    cluster = Cluster.given(3)
    assert [cluster.place(index)[0] for index in range(3)] == ["n09", "n09", "n10"] and cluster.index == 2
    assert len(set(cluster.addresses)) == 3 and Cluster.given(1) is None


@pytest.mark.parametrize(("has_terminal", "is_cluster"), [(True, False), (False, True)])
def test_sruns_interactive_shell_is_no_cluster_but_a_script_that_it_starts_is(monkeypatch, has_terminal, is_cluster):
    keyboard, terminal = pty.openpty()
    take_terminal = f"exec 3<>{os.ttyname(terminal)};" if has_terminal else ""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with open(keyboard), open(terminal), subprocess.Popen(["sh", "-c", f"{take_terminal} echo; cat"], **pipes) as task:
        task.stdout.readline()
        for name, value in (SRUN | {"PROCID": 0, "LOCALID": 0, "TASK_PID": task.pid, "PTY_PORT": 4000}).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        monkeypatch.setenv("SLURMD_NODENAME", "n09")
        assert (Cluster.given(3) is not None) == is_cluster


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["batching.size=1"], "batching.size"),
        (["-m", "seed=0,1"], "trainer.workers=2"),
    ],
)
def test_what_workers_cannot_do_is_refused_by_name(workspace, keys, cause):
    assert cause in workspace.refusal("train", "+exp=smoke", "trainer.workers=2", *keys)
    assert not workspace.runs()
