"""seqexp in a process and an MLflow setup that are the user's."""

import logging
import os
import signal

import numpy as np
import pytest

import seqexp
from seqexp.tracking.client import ENVIRONMENT

QUICK = ["model.hidden=4", "batching.size=2", "batching.window=8", "trainer.epochs=1", "tracking.figures=false"]


def blowing_up():
    wave = np.sin(np.arange(100.0))
    return [iter(np.where(np.arange(100) < 60, wave, np.nan)) for _ in range(2)]


def test_fit_is_a_child_of_the_active_run_warns_of_nan_and_leaves_the_process_as_it_was(workspace, monkeypatch, caplog):
    import mlflow

    monkeypatch.setattr("seqexp.base.messages.log.propagate", True)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", workspace.uri)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", workspace.uri)

    def process():
        variables = {name: value for name, value in os.environ.items() if name.startswith(("MLFLOW", "SEQEXP"))}
        return variables, signal.getsignal(signal.SIGALRM), logging.getLogger("mlflow").level

    with mlflow.start_run(experiment_id=workspace.client.create_experiment("notebook")) as parent:
        before = process()
        result = seqexp.fit([*QUICK, "data.workers=0", "data.fit_steps=20"], train=blowing_up)
        assert process() == before and before[1] == signal.SIG_DFL and mlflow.active_run().info == parent.info
        assert len(ENVIRONMENT.keys() - before[0].keys()) >= 6
    child = workspace.client.get_run(result.run_id)
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert child.info.experiment_id == parent.info.experiment_id
    assert "40%" in caplog.text and "NaN" in caplog.text


@pytest.mark.parametrize(("typed", "expected"), [([], "theirs"), (["tracking.experiment=seqexp"], "seqexp")])
def test_mlflows_variable_names_the_experiment_unless_the_key_does(workspace, monkeypatch, typed, expected):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "theirs")
    run = workspace.client.get_run(workspace.train("+exp=smoke", "trainer.max_steps=1", *typed).run_id)
    assert workspace.client.get_experiment(run.info.experiment_id).name == expected
