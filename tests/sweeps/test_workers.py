"""Worker processes, with calls too light to need TensorFlow."""

import os
import signal
import time
from contextlib import closing

import psutil
import pytest

from seqexp.errors import Interrupted
from seqexp.sweeps.workers import Processes, shares, visible_gpus


def test_cores_and_gpus_are_divided_unless_the_user_has_chosen(monkeypatch):
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, 5")
    divided = shares(3, 16, visible_gpus())
    assert [(one["TF_NUM_INTRAOP_THREADS"], one["CUDA_VISIBLE_DEVICES"]) for one in divided] == [
        ("5", g) for g in "252"
    ]
    assert shares(4, 2, [])[0]["TF_NUM_INTRAOP_THREADS"] == "1"
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "3")
    assert shares(2, 16, [])[1]["TF_NUM_INTRAOP_THREADS"] == "3"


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
