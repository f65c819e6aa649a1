"""Local workers, held against the same run on one. TensorFlow fixes its devices at its start, so they get a process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.resume.runs import essence, without_curves

RUN = ("+exp=smoke", "data.lines=150", "model.dropout=0.3", "carry=random", "tracking.figures=false", "batching.size=8")
CASES = {
    "sampled words and every dropout": "data=ptb_sample data.lines=40 optim=sgd model.tied=true model.sampled_words=50 "
    "carry=random model.embedding_dropout=0.1 model.recurrent_dropout=0.1 model.slowness_penalty=1",
    "windows and lanes with no target": "data=recall batching=packed block=residual model.dropout_mask=window "
    "optim.normalize=targets optim.average=0.9 carry.initial=learned",
    "strides, accumulation and a matrix state": "data=ragged batching.stride=4 batching.jitter=0.3 "
    "trainer.accumulate=3 model.cells=[lstm,mamba2] cells.mamba2.heads=2",
    "a generator and the XLA scan": "data=springs trainer.scan=xla",
}
SHORT = (
    "model.hidden=8 model.dropout=0.2 batching.size=5 batching.window=8 trainer.max_steps=12 trainer.validate_steps=99"
)


@pytest.fixture(scope="module")
def here(module_workspace):
    return module_workspace


@pytest.fixture(scope="module")
def found(here):
    given = json.dumps([RUN, [f"{case} {SHORT}".split() for case in CASES.values()]])
    command = [sys.executable, Path(__file__).with_name("in_one_process.py"), given]
    subprocess.run(command, cwd=here.folder, env=os.environ | {"TF_NUM_INTRAOP_THREADS": "4"}, check=True, timeout=900)
    return json.loads((here.folder / "found.json").read_text())


def test_a_second_fit_on_two_workers_gives_ones_test_loss_with_dropout_and_a_notebooks_cell(here, found):
    one, two = (here.client.get_run(run_id).data for run_id in found["runs"])
    assert [one.tags["workers"], two.tags["workers"]] == ["1", "2"]
    assert two.metrics["test/loss"] == pytest.approx(one.metrics["test/loss"], rel=1e-3)


def test_local_workers_resume_bit_for_bit_and_with_another_count(here, found):
    whole, resumed, by_three = (
        SimpleNamespace(run_id=run_id, metrics={}, folder=here.folder / run_id)
        for run_id in (found["runs"][1], *found["resumed"])
    )
    assert without_curves(essence(here, resumed)) == without_curves(essence(here, whole))
    expected, other = (here.client.get_run(run.run_id).data for run in (whole, by_three))
    assert (other.tags["workers"], other.tags["exact"]) == ("3", "false")
    assert other.metrics["test/loss"] == pytest.approx(expected.metrics["test/loss"], rel=1e-3)


def test_local_workers_listen_on_no_socket(found):
    assert len(found["listening"]) > 20 and not any(found["listening"])


def test_the_native_scans_threads_are_divided_among_the_replicas(found):
    assert found["threads"] == {"8": 4, "4": 2}  # by the lanes that a scan has


@pytest.mark.parametrize("case", CASES)
def test_three_workers_on_five_lanes_reach_one_workers_weights_slots_and_state(found, case):
    alone, together = found["pairs"][list(CASES).index(case)]
    assert alone.keys() == together.keys() and alone["slots/updates"] > 0
    for name, expected in alone.items():
        np.testing.assert_allclose(together[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)
