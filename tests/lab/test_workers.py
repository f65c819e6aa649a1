"""One run on several workers, held against the same run on one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from seqexp.training.cluster import Cluster
from tests.conftest import Outcome
from tests.forecasts.shops import SHOP_KEYS, SMALL, shop_table
from tests.lab.test_slurm import slurm  # noqa: F401
from tests.resume.runs import checkpoints, essence, status

RUN = ("+exp=smoke", "data.lines=150", "model.dropout=0.3", "carry=random", "tracking.figures=false")
CASES = {
    "sampled words and every dropout": "data=ptb_sample data.lines=40 optim=sgd model.tied=true model.sampled_words=50 "
    "carry=random model.embedding_dropout=0.1 model.recurrent_dropout=0.1 model.slowness_penalty=1",
    "windows and lanes with no target": "data=recall batching=packed block=residual model.dropout_mask=window "
    "optim.normalize=targets optim.average=0.9 carry.initial=learned",
    "strides and accumulation": "data=ragged batching.stride=4 batching.jitter=0.3 trainer.accumulate=3 cell=lstm",
    "a generator and the XLA scan": "data=springs trainer.scan=xla",
}
SHORT = (
    "model.hidden=8 model.dropout=0.2 batching.size=5 batching.window=8 trainer.max_steps=12 trainer.validate_steps=99"
)
AT_STEP_25 = """
import os, signal, sys, psutil
from seqexp.train import main
from seqexp.training.step import TrainStep

def troubled(self, batches, state, step, rate, learn=TrainStep.__call__):
    if step == 25:
        {}
    return learn(self, batches, state, step, rate)

TrainStep.__call__ = troubled
main(sys.argv[1:])
"""


def start(here, *keys, program=("-m", "seqexp.train"), under=(), env=(), cwd=None):
    """A process joins a cluster only before its first operation, so these commands cannot run in the test's own."""
    arguments, output = here.arguments(keys)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    command = [*under, sys.executable, *program, *arguments]
    return subprocess.Popen(command, cwd=cwd or here.folder, env=os.environ | dict(env), **options), output


def ended(started, status=0):
    """It returns only when every worker has closed its output too."""
    process, output = started
    out, err = process.communicate(timeout=900)
    assert process.returncode == status, err
    return Outcome(status, out, err, output)


def in_cluster(here, *keys, **options):
    """Two workers by TF_CONFIG. As on another machine, the second sees neither the first's folder nor its process."""
    cluster, elsewhere = Cluster.local(2), here.folder / "elsewhere"
    elsewhere.mkdir(exist_ok=True)
    apart = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
    first = start(here, *keys, env={"TF_CONFIG": cluster.tf_config(0)}, **options)
    return first, start(here, *keys, env={"TF_CONFIG": cluster.tf_config(1)}, cwd=elsewhere, under=apart)


def assert_alike(outcome, alone):
    assert outcome.metrics["test/loss"] == pytest.approx(alone.metrics["test/loss"], rel=1e-3)
    assert all(outcome.metrics[key] == alone.metrics[key] for key in ("train/total_targets", "test/targets"))


def tags(here, outcome):
    return here.client.get_run(outcome.run_id).data.tags


@pytest.fixture(scope="module")
def here(module_workspace):
    return module_workspace


@pytest.fixture(scope="module")
def one(here):
    return here.train(*RUN)


@pytest.fixture(scope="module")
def two(here):
    return ended(start(here, *RUN, "trainer.workers=2"))


@pytest.fixture(scope="module")
def three(here):
    cases = json.dumps([f"{case} {SHORT}".split() for case in CASES.values()])
    script = Path(__file__).with_name("in_a_team.py")
    subprocess.run([sys.executable, script, cases], cwd=here.folder, check=True, timeout=900)
    return json.loads((here.folder / "found.json").read_text())


def test_two_workers_give_one_workers_test_loss_and_targets_with_dropout_on(here, one, two):
    assert_alike(two, one)
    assert [tags(here, outcome)["workers"] for outcome in (one, two)] == ["1", "2"]
    assert two.out.count("has finished") == 1 and "through memory" in two.out


@pytest.mark.parametrize("case", CASES)
def test_three_workers_on_five_lanes_reach_one_workers_weights_slots_and_state(three, case):
    alone, together = three["pairs"][list(CASES).index(case)]
    assert alone.keys() == together.keys() and alone["slots/updates"] > 0
    for name, expected in alone.items():
        np.testing.assert_allclose(together[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)


def test_users_are_told_that_the_workers_listen_on_every_interface(two, three):
    assert three["listening"] in (["::"], ["0.0.0.0"])
    assert re.search(r"listen on every network interface, at the ports \d+, \d+, and ask for no login", two.err)


def test_a_lost_worker_and_ctrl_c_lose_no_step_and_change_no_bit(here, two):
    kill = ("-c", AT_STEP_25.format("psutil.Process().children()[0].kill()"))
    lost = ended(start(here, *RUN, "trainer.workers=2", program=kill), status=1)
    assert re.search(r"error: Lost worker 1 \(127.0.0.1:\d+\): it was ended by signal 9", lost.err)
    assert f"resume={lost.run_id}" in lost.err and "Traceback" not in lost.err and status(here, lost) == "FAILED"
    assert checkpoints(here, lost)[-1].name == "step-000000025.npz"

    ctrl_c = ("-c", AT_STEP_25.format("os.killpg(0, signal.SIGINT)"))
    stopped = ended(start(here, f"resume={lost.run_id}", program=ctrl_c), status=130)
    assert status(here, stopped) == "KILLED" and checkpoints(here, stopped)[-1].name == "step-000000026.npz"

    resumed = ended(start(here, f"resume={lost.run_id}"))
    assert essence(here, resumed) == essence(here, two) and "exact" not in tags(here, resumed)


def test_a_run_goes_from_one_worker_to_a_cluster_that_loses_its_first_and_back(here, one):
    run_id = here.train(*RUN, "trainer.max_steps=10").run_id
    keys = (f"resume={run_id}", "trainer.max_steps=null", "trainer.checkpoint_steps=10")
    first, second = in_cluster(here, *keys, program=("-c", AT_STEP_25.format("os.kill(os.getpid(), 9)")))
    assert "count of workers was 1 and is now 2" in ended(first, status=-9).err
    assert re.fullmatch(r"error: Lost .* The other workers stop.\n", ended(second, status=1).err)
    assert not list((here.folder / "elsewhere").iterdir())

    resumed = here.train(f"resume={run_id}", "trainer.workers=1")
    assert "from step 20" in resumed.out and tags(here, resumed)["exact"] == "false"
    assert_alike(resumed, one)


def test_a_cluster_forecasts_and_refits_with_data_and_code_that_only_the_first_has(here):
    shop_table().to_csv(here.folder / "shops.csv", index=False)
    here.write("own_cell.py", "from seqexp.nn.cells import GRU\nclass Own(GRU): ...\n")
    keys = (*SMALL, *SHOP_KEYS, "data.train=shops.csv", "trainer.max_steps=20", "trainer.validations=2")
    keys += ("batching.size=9", "cell._target_=own_cell.Own", "tracking.figures=false")
    first, second = in_cluster(here, *keys)
    together = ended(first)
    assert "This is worker 1" in ended(second).out and tags(here, together)["refit"] == "true"
    assert together.out.count("through the network") == 2
    assert_alike(together, here.train(*keys))


def test_the_tasks_of_an_srun_are_the_workers(here, two, slurm):  # noqa: F811
    under, before = (*slurm, "srun", "--ntasks=2", "--overcommit"), len(here.runs())
    outcome = ended(start(here, *RUN, "trainer.workers=2", under=under))
    assert "This is worker 1 (localhost:" in outcome.out and len(here.runs()) == before + 1
    assert essence(here, outcome) == essence(here, two)


def test_a_process_that_has_computed_already_is_refused_by_name(here, one):
    before = len(here.runs())
    assert "trainer.workers=2 needs a process in which" in here.refusal("train", *RUN, "trainer.workers=2")
    assert len(here.runs()) == before
