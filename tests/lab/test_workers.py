"""One run on a cluster, held against the same run on one worker and on local ones."""

import json
import os
import pty
import re
import socket
import subprocess
import sys

import pytest

from tests.conftest import Outcome
from tests.lab.test_slurm import slurm  # noqa: F401
from tests.resume.runs import checkpoints, essence, status
from tests.tasks.forecast.shops import SHOP_KEYS, SMALL, shop_table

RUN = ("+exp=smoke", "data.lines=150", "model.dropout=0.3", "carry=random", "tracking.figures=false")
RUN += ("optim=sgd", "batching.size=15")  # an embedding's gradient goes by rows, and the lanes divide unevenly
AT_STEP_25 = """
import os, sys
from seqexp.train import main
from seqexp.training.step import TrainStep

def troubled(self, batches, state, step, lr, learn=TrainStep.__call__):
    if step == 25:
        {}
    return learn(self, batches, state, step, lr)

TrainStep.__call__ = troubled
main(sys.argv[1:])
"""


def start(here, *keys, program=("-m", "seqexp.train"), under=(), env=(), cwd=None, **streams):
    """A process joins a cluster only before its first operation, so these commands cannot run in the test's own."""
    arguments, output = here.arguments(keys)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    command = [*under, sys.executable, *program, *arguments]
    return subprocess.Popen(command, cwd=cwd or here.folder, env=os.environ | dict(env), **options | streams), output


def ended(started, status=0):
    """It returns only when every worker has closed its output too."""
    process, output = started
    out, err = process.communicate(timeout=900)
    assert process.returncode == status, err
    return Outcome(status, out, err, output)


def tf_configs():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {"worker": [f"127.0.0.1:{held.getsockname()[1]}" for held in (one, other)]}
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": at}})} for at in (0, 1)]


def in_cluster(here, *keys, **options):
    """Two workers by TF_CONFIG. As on another machine, the second sees neither the first's folder nor its process."""
    configs, elsewhere = tf_configs(), here.folder / "elsewhere"
    elsewhere.mkdir(exist_ok=True)
    apart = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
    first = start(here, *keys, env=configs[0], **options)
    return first, start(here, *keys, env=configs[1], cwd=elsewhere, under=apart)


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
    chief, other = in_cluster(here, *RUN)
    ended(other)
    return ended(chief)


def test_a_cluster_gives_one_workers_test_loss_with_dropout_on_and_warns_of_its_ports(here, one, two):
    assert_alike(two, one)
    assert [tags(here, outcome)["workers"] for outcome in (one, two)] == ["1", "2"]
    assert two.out.count("has finished") == 1 and "127.0.0.1:" in two.err


def test_a_lost_worker_loses_no_step_and_changes_no_bit(here, two):
    configs, dying = tf_configs(), ("-c", AT_STEP_25.format("os.kill(os.getpid(), 9)"))
    chief, other = start(here, *RUN, env=configs[0]), start(here, *RUN, env=configs[1], program=dying)
    ended(other, status=-9)
    lost = ended(chief, status=1)
    assert f"resume={lost.run_id}" in lost.err and "Traceback" not in lost.err and status(here, lost) == "FAILED"
    assert checkpoints(here, lost)[-1].name == "step-000000025.npz"

    chief, other = in_cluster(here, f"resume={lost.run_id}")
    ended(other)
    resumed = ended(chief)
    assert essence(here, resumed) == essence(here, two) and "exact" not in tags(here, resumed)


def test_a_port_that_is_taken_is_named(here):
    config = tf_configs()[0]
    address = json.loads(config["TF_CONFIG"])["cluster"]["worker"][0]
    with socket.create_server(("", int(address.rpartition(":")[2]))):
        failed = ended(start(here, *RUN, env=config), status=1)
    assert address in failed.err.partition("error: ")[2] and "Traceback" not in failed.err


def test_a_run_goes_from_one_worker_to_a_cluster_that_loses_its_first_and_back(here, one):
    run_id = here.train(*RUN, "trainer.max_steps=10").run_id
    keys = (f"resume={run_id}", "trainer.max_steps=null", "trainer.checkpoint_steps=10")
    first, second = in_cluster(here, *keys, program=("-c", AT_STEP_25.format("os.kill(os.getpid(), 9)")))
    assert re.search(r"workers=1.* workers=2", ended(first, status=-9).err)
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
    assert "worker 1" in ended(second).out and tags(here, together)["refit"] == "true"
    assert_alike(together, here.train(*keys))


def test_the_tasks_of_an_srun_are_the_workers(here, two, slurm):  # noqa: F811
    under, before = (*slurm, "srun", "--ntasks=2", "--overcommit"), len(here.runs())
    outcome = ended(start(here, *RUN, "trainer.workers=2", under=under))
    assert "worker 1 (localhost:" in outcome.out and len(here.runs()) == before + 1
    assert essence(here, outcome) == essence(here, two)


def test_a_command_typed_in_sruns_shell_has_local_workers(here, one, slurm):  # noqa: F811
    typed = '[ -t 0 ] || exit 0; "$@" > said.txt 2>&1; exit'
    shell = (*slurm, "srun", "--ntasks=2", "--overcommit", "--pty", "bash", "-c", typed, "-")
    keyboard, terminal = pty.openpty()
    with open(keyboard), open(terminal):
        outcome = ended(start(here, *RUN, "trainer.workers=2", under=shell, stdin=terminal, stdout=terminal))
    assert tags(here, outcome)["workers"] == "2" and "network interface" not in (here.folder / "said.txt").read_text()
    assert_alike(outcome, one)


def test_a_process_that_has_computed_already_cannot_join_a_cluster(here, one, monkeypatch):
    before = len(here.runs())
    monkeypatch.setenv("TF_CONFIG", tf_configs()[0]["TF_CONFIG"])
    assert "trainer.workers=2" in here.refusal("train", *RUN)
    assert len(here.runs()) == before
