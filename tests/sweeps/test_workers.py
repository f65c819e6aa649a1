"""Worker processes, with calls too light to need TensorFlow."""

import os
import signal
import time
from contextlib import closing

import psutil
import pytest

from seqexp.errors import Interrupted
from seqexp.sweeps.workers import Processes, visible_gpus, worker_environments


def test_cores_and_gpus_are_divided_unless_the_user_has_chosen(monkeypatch):
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, 5")
    divided = worker_environments(3, 16, visible_gpus())
    assert [environment["TF_NUM_INTRAOP_THREADS"] for environment in divided] == ["5", "5", "5"]
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in divided] == ["2", "5", "2"]
    assert worker_environments(4, 2, [])[0]["TF_NUM_INTRAOP_THREADS"] == "1"
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "3")
    assert worker_environments(2, 16, [])[1]["TF_NUM_INTRAOP_THREADS"] == "3"


def test_a_worker_dies_alone_and_an_interrupted_one_gets_a_single_signal(tmp_path):
    def train(marker):
        from seqexp.base import interrupts

        with interrupts.held():
            marker.touch()
            while not interrupts.received():
                time.sleep(0.01)
            time.sleep(0.6)  # a second signal would end this at once
            marker.write_text("saved")

    with closing(Processes(2, (), None)) as workers:
        training = workers.submit(train, tmp_path / "marker")
        assert workers.submit(signal.raise_signal, signal.SIGKILL).exception(60) is not None
        replacement = workers.submit(os.getpid).result(60)
        while not (tmp_path / "marker").exists():
            assert not training.done()
            time.sleep(0.01)
        workers.interrupt()
        with pytest.raises(Interrupted):
            training.result(60)
        assert (tmp_path / "marker").read_text() == "saved"
    assert not psutil.pid_exists(replacement)


def test_a_gpu_that_tensorflow_cannot_use_leaves_a_worker_for_each_core(monkeypatch):
    monkeypatch.setattr("seqexp.sweeps.workers.usable_cores", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-that-is-not-there")
    with closing(Processes(-1, (), None)) as workers:
        assert workers.count() == 4


@pytest.mark.parametrize(("usable", "given"), [(0, [None] * 4), (2, ["GPU-a", "GPU-b"])])
def test_each_gpu_of_the_machine_gets_a_worker_if_tensorflow_lists_it(tmp_path, monkeypatch, usable, given):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "tensorflow.py").write_text(
        f"class config:\n    list_physical_devices = lambda kind: [kind] * {usable}"
    )
    monkeypatch.setattr("seqexp.sweeps.workers.usable_cores", lambda: 4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name in ("PATH", "PYTHONPATH"):
        monkeypatch.setenv(name, str(tmp_path))
    with closing(Processes(-1, (), None)) as workers:
        assert [environment.get("CUDA_VISIBLE_DEVICES") for environment in workers.environments] == given
