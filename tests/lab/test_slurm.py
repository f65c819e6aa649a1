"""Sweeps through submitit, with jobs that are ended in mid-training: on a real Slurm of our own, and locally."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sweeps.trials import TINY, heard, listen

# With a PID namespace too, no daemon can outlive the test.
UNSHARE = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
SETGROUPS = Path("/proc/self/setgroups")  # denied to a user who is root only in a namespace
TRIAL = (*TINY, "trainer.objective=loss", "tracking.figures=false")
TROUBLE = """
import json, os, subprocess, time
from pathlib import Path

from hydra.experimental.callback import Callback


class Trouble(Callback):
    '''Runs the shell command that trouble.json has for this job, at its fifth step, and waits there for a signal.'''

    def on_job_start(self, config, **_):
        from seqexp.base import interrupts
        from seqexp.training.step import TrainStep

        learn, marker = TrainStep.__call__, Path(f"troubled-{config.hydra.job.num}")
        command = json.loads(Path("trouble.json").read_text()).get(str(config.hydra.job.num))

        def troubled(self, batch, state, step, rate):
            if step == 4 and command and not marker.exists():
                marker.touch()
                subprocess.run(command, shell=True, env=os.environ | {"TRIAL": str(os.getpid())})
                while not interrupts.received():
                    time.sleep(0.1)
            return learn(self, batch, state, step, rate)

        TrainStep.__call__ = troubled
"""


def sweep(workspace, trouble, *keys, under=(), status=0):
    """Returns the trials, what the command said, and the runs that went on from their fifth step."""
    workspace.write("mine/trouble.py", TROUBLE)
    workspace.write("trouble.json", json.dumps(trouble))
    arguments, output = workspace.arguments(["-m", *TRIAL, *keys, "+hydra.callbacks.trouble._target_=trouble.Trouble"])
    # The shell leaves its id, which the sweep's process takes over.
    command = [*under, "sh", "-c", 'echo $$ > driver; exec "$@"', "-", sys.executable, "-m", "seqexp.train"]
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("SLURM_", "SBATCH_"))}
    with (workspace.folder / "said.txt").open("w+") as said:
        options = {"cwd": workspace.folder, "env": environment, "stdout": said, "stderr": said, "timeout": 3600}
        done = subprocess.run([*command, "--config-dir=mine", *arguments], **options)
    print(text := (workspace.folder / "said.txt").read_text())
    assert done.returncode == status
    logs = "".join(path.read_text() for path in output.rglob("*_log.out"))
    resumed = re.findall(r"Resuming run (\w+) from step 5\.", logs)
    return json.loads((output / "result.json").read_text())["trials"], text, resumed


def assert_as_if_undisturbed(workspace, trial):
    alone = workspace.train(*TRIAL, *(f"{key}={value}" for key, value in trial["settings"].items()))
    assert workspace.client.get_run(trial["run_id"]).data.metrics["test/loss"] == alone.metrics["test/loss"]


@pytest.fixture
def slurm():
    if missing := [name for name in ("slurmctld", "slurmd", "munged", "ip", "unshare") if not shutil.which(name)]:
        pytest.skip(f"{missing[0]} is not on PATH")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode or "deny" in SETGROUPS.read_text():
        pytest.skip("Slurm is started only in a network namespace with nothing but loopback, which takes root")
    return [*UNSHARE, sys.executable, str(Path(__file__).with_name("on_slurm.py"))]


def test_a_search_of_12_trials_survives_a_cancellation_a_pre_emption_and_a_time_limit(workspace, slurm):
    trouble = {
        0: "scancel $SLURM_JOB_ID",
        3: "env -i PATH=$PATH SLURM_CONF=$SLURM_CONF sbatch --partition=urgent --wrap true",
        6: "scontrol update JobId=$SLURM_JOB_ID TimeLimit=3",
    }
    search = ("optim.lr=tag(log,interval(0.001,0.1))", "search.trials=12", "hydra.sweeper.max_batch_size=2")
    launcher = ("hydra/launcher=submitit_slurm", "hydra.launcher.signal_delay_s=180")
    trials, said, resumed = sweep(workspace, trouble, *search, *launcher, under=slurm)
    assert [trial["status"] for trial in trials] == ["FINISHED"] * 12 and len(workspace.runs()) == 12
    assert len(resumed) == 3 and said.count("is queued again") == 2  # Slurm itself keeps a pre-empted job
    assert "preempted JobId" in (workspace.folder / "slurmctld.log").read_text()
    for trial in trials:
        if trial["run_id"] in resumed:
            assert_as_if_undisturbed(workspace, trial)


def test_ctrl_c_saves_the_running_trial_and_leaves_nothing_in_the_queue(workspace, slurm):
    keys = ("seed=0,1", "hydra/launcher=submitit_slurm")
    trials, _, _ = sweep(workspace, {0: "kill -INT $(cat driver)"}, *keys, under=slurm, status=130)
    assert [trial["status"] for trial in trials] == ["KILLED", "SCHEDULED"]
    assert (workspace.artifacts(trials[0]["run_id"]) / "checkpoints/step-000000005.npz").exists()
    assert not (workspace.folder / "left_in_the_queue.txt").read_text()


def test_a_partition_that_slurm_lacks_is_refused_in_its_words(workspace, slurm):
    keys = ("seed=0,1", "hydra/launcher=submitit_slurm", "hydra.launcher.partition=none")
    _, said, _ = sweep(workspace, {}, *keys, under=slurm, status=2)
    assert "invalid partition" in said and "Traceback" not in said and not workspace.runs()


def test_a_local_job_goes_on_after_its_time_limit_and_one_that_gets_no_further_fails(workspace):
    trouble = {0: "kill -USR2 $TRIAL; kill -TERM $TRIAL"} | dict.fromkeys((2, 3, 4), "kill -KILL $TRIAL")
    keys = ("seed=0,1", "hydra/launcher=submitit_local", "hydra.sweeper.max_batch_size=1", *listen(workspace))
    trials, said, resumed = sweep(workspace, trouble, *keys)
    assert [trial["status"] for trial in trials] == ["FINISHED", "FAILED"] and resumed == [trials[0]["run_id"]]
    assert "Trial 2 of 2 failed: 3 jobs ended at the same checkpoint" in said and len(workspace.runs()) == 2
    assert heard(workspace).count("job_start optim.lr=0.01") == 5 and heard(workspace).count("job_end COMPLETED") == 1
    assert_as_if_undisturbed(workspace, trials[0])
