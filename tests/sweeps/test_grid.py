"""Grids: their checks, failures, memory, resuming and workers."""

import re
import shlex
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest
import yaml

from seqexp.config.defaults import option_values, options
from seqexp.sweeps import job
from seqexp.training.step import TrainStep
from tests.sweeps.trials import TINY, heard, listen

KILLED_AT_THE_EIGHTH_STEP_OF_SEED_28 = """
import os, signal, sys
from seqexp import train
from seqexp.training.step import TrainStep

learn = TrainStep.__call__
TrainStep.__call__ = lambda self, batch, state, step, rate: (
    os.kill(os.getpid(), signal.SIGKILL) if (self.seed, step) == (28, 7) else learn(self, batch, state, step, rate)
)
train.main(sys.argv[1:])
"""
A_CELL = """
from seqexp.nn.cells import GRU

class Mine(GRU):
    pass
"""


@pytest.fixture(scope="module")
def here(module_workspace):
    return module_workspace


@pytest.fixture(scope="module")
def thirty(here):
    """A grid of 30 seeds, and after each trial the memory and the number of TensorFlow's functions."""
    from tensorflow.python.eager import context

    run, after = job.run, []

    def watched(given):
        problem = run(given)
        after.append((psutil.Process().memory_info().rss, len(context.context().list_function_names())))
        return problem

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "run", watched)
        return here.train("-m", *TINY, "seed=range(30)", "tracking.sweep=thirty"), after


def numbers(here, outcome):
    """Each trial's metrics, by seed."""
    found = [here.client.get_run(trial["run_id"]) for trial in outcome.result["trials"]]
    runs = {int(run.data.params["seed"]): run for run in found}
    return {seed: {k: v for k, v in run.data.metrics.items() if "speed/" not in k} for seed, run in runs.items()}


def printed(outcome, command):
    """The arguments of a command that another has printed."""
    return shlex.split(outcome.out.partition(f"python -m seqexp.{command} ")[2].partition("\n")[0])


def runs_of(here, sweep):
    return [run for run in here.runs() if run.data.tags.get("sweep") == sweep]


def test_memory_stays_flat_over_30_jobs(thirty):
    memory, functions = zip(*thirty[1], strict=True)
    print(f"MB after each job: {[round(size / 1e6) for size in memory]}")
    assert len(memory) == 30 and functions[-1] <= functions[4]
    assert min(memory[25:]) - min(memory[5:10]) < 40e6  # a graph kept for each job would make it 200 MB


def test_job_30_gives_the_same_numbers_as_the_first_job_of_a_joblib_worker(here, thirty):
    outcome = here.train("-m", *TINY, "seed=29", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", *listen(here))
    assert heard(here) == ["multirun_start", "job_start optim.lr=0.01", "job_end COMPLETED", "multirun_end"]
    assert "epoch 1/1" not in outcome.out and outcome.result["sweep"].startswith("recall-20")
    in_sequence = numbers(here, thirty[0])
    assert in_sequence[28]["test/loss"] != in_sequence[29]["test/loss"]
    assert numbers(here, outcome) == {29: in_sequence[29]}


def test_each_trial_is_a_flat_run_named_after_what_varies(here, thirty):
    outcome, runs = thirty[0], runs_of(here, "thirty")
    assert {run.info.run_name for run in runs} == {f"seed={seed}" for seed in range(30)}
    assert not any("mlflow.parentRunId" in run.data.tags for run in runs)
    best = max(runs, key=lambda run: (run.data.metrics["best/accuracy"], -run.data.metrics["best/loss"]))
    assert outcome.result["best"]["run_id"] == best.info.run_id
    assert "Trial 30 of 30: seed=29" in outcome.out and outcome.out.endswith("seqexp.ui tracking.sweep=thirty\n")


def test_a_sweep_killed_halfway_goes_on_from_the_checkpoint_with_one_finished_run_a_trial(here, thirty):
    command = ("-m", *TINY, "seed=27,28,29", "trainer.checkpoint_steps=5", "tracking.sweep=killed")
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AT_THE_EIGHTH_STEP_OF_SEED_28, *command, "tracking.figures=false"],
        cwd=here.folder,
        capture_output=True,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    before = {run.info.status: run.info.run_id for run in runs_of(here, "killed")}
    outcome = here.train(*command)
    assert re.search(rf"{before['RUNNING']}.* step 5\b", outcome.out) and "Trial 1 of 3" not in outcome.out
    assert [trial["run_id"] for trial in outcome.result["trials"][:2]] == [before["FINISHED"], before["RUNNING"]]
    assert [run.info.status for run in runs_of(here, "killed")] == ["FINISHED"] * 3
    undisturbed = numbers(here, thirty[0])
    assert numbers(here, outcome) == {seed: undisturbed[seed] for seed in (27, 28, 29)}


def test_a_grid_that_has_grown_runs_only_its_new_trials(here, thirty):
    grown = here.train("-m", *TINY, "seed=0,0", "optim.lr=1e-2,0.02", "tracking.sweep=thirty")
    old, new = grown.result["trials"]
    assert old["run_id"] == thirty[0].result["trials"][0]["run_id"] and "Trial 1 of 2" not in grown.out
    assert new["settings"] == {"seed": 0, "optim.lr": 0.02} and len(runs_of(here, "thirty")) == 31
    here.client.delete_run(new["run_id"])


def test_a_trial_that_diverges_is_failed_and_the_sweep_goes_on(here):
    command = ("-m", *TINY, "tracking.sweep=it's 100% odd")
    outcome = here.train(*command, "optim.lr=1e38,0.01")
    diverged, sound = outcome.result["trials"]
    assert (diverged["status"], sound["status"]) == ("FAILED", "FINISHED") and outcome.result["best"] == sound
    assert "diverged" in outcome.err and "Traceback" not in outcome.err
    alone = here.train(*command, "optim.lr=1e38", status=1)
    assert "it's 100% odd" in alone.err and alone.result["best"] is None
    assert alone.result["trials"][0]["run_id"] == diverged["run_id"] and len(runs_of(here, "it's 100% odd")) == 2


def test_sigterm_stops_the_sweep_and_a_failed_trial_runs_again(here, monkeypatch):
    learn = TrainStep.__call__

    def troubled(self, batch, state, step, rate):
        if (self.seed, step) == (0, 3):
            raise MemoryError("just this once")
        if (self.seed, step) == (1, 3):
            signal.raise_signal(signal.SIGTERM)
        return learn(self, batch, state, step, rate)

    command = ("-m", *TINY, "seed=0,1,2", "tracking.sweep=troubled")
    with monkeypatch.context() as patch:
        patch.setattr(TrainStep, "__call__", troubled)
        stopped = here.train(*command, status=143)
    assert [trial["status"] for trial in stopped.result["trials"]] == ["FAILED", "KILLED", "SCHEDULED"]
    assert "just this once" in stopped.err and "tracking.sweep=troubled" in stopped.err
    assert "resume=" not in stopped.err
    assert re.search(r"step 4\b", here.train(*command).out)
    runs = runs_of(here, "troubled")
    assert Counter((run.info.status, "error" in run.data.tags) for run in runs) == {("FINISHED", False): 3}


def test_the_winner_runs_as_it_is_with_a_cell_of_the_users(here):
    here.write("mine/cell/mine.yaml", "_target_: swept_cell.Mine\n")
    here.write("mine/swept_cell.py", A_CELL)
    here.write("${odd}, it's.txt", "the cat sat\nthe dog ran off\n" * 20)
    data = (
        "data=text",
        """data.train="\\${odd}, it's.txt\"""",
        "batching.size=2",
        "trainer.epochs=1",
        "model.hidden=8",
    )
    outcome = here.train("-m", "--config-dir", "mine", *data, "cell=mine", "optim.lr=1e-5", "seed=3")
    command = shlex.split(next(line for line in outcome.out.splitlines() if "the winner" in line).partition(": ")[2])
    assert command[0] == f"PYTHONPATH={here.folder / 'mine'}"
    again, winner = here.train(*command[4:]), outcome.result["best"]
    assert again.metrics["valid/perplexity"] == winner["score"]
    stored = [
        yaml.safe_load((here.artifacts(run) / "config.yaml").read_text()) for run in (again.run_id, winner["run_id"])
    ]
    assert stored[0] | {"tracking": None} == stored[1] | {"tracking": None}
    compared = here.command("compare", *printed(outcome, "compare"))
    assert printed(compared, "export") == printed(outcome, "export")
    assert here.command("export", *printed(outcome, "export")).run_id == winner["run_id"]


def test_a_tuning_grid_gives_the_further_seeds_to_each_best_alone_and_runs_nothing_twice(here):
    learnable = ("+exp=regimes", "data.sequences=30", "model.hidden=8", "trainer.max_steps=12")
    grid = ("-m", *learnable, "optim.lr=1e-9,0.03", "tracking.sweep=tuned")
    earlier = [trial["run_id"] for trial in here.train(*grid, "cell=min_gru").result["trials"]]
    command = (*grid, "cell=min_gru,gru", "seed=0,1", "search.tune=optim.lr")
    outcome = here.train(*command)
    trials = outcome.result["trials"]
    assert [trials[0]["run_id"], trials[2]["run_id"]] == earlier and len(runs_of(here, "tuned")) == 6
    assert trials[2]["score"] < trials[0]["score"] and trials[3]["score"] < trials[1]["score"]
    assert [trial["settings"] for trial in trials[4:]] == [
        {"optim.lr": 0.03, "cell": cell, "seed": 1} for cell in ("min_gru", "gru")
    ]
    assert here.train(*command).result["trials"] == trials and len(runs_of(here, "tuned")) == 6
    compared = here.command("compare", "sweep=tuned")
    groups = compared.result["groups"]
    assert [(group["settings"]["optim.lr"], len(group["runs"])) for group in groups] == [(0.03, 2), (0.03, 2)]
    assert "format=saved_model" in printed(here.command("compare", f"runs={earlier[1]}"), "export")


def test_the_two_comparisons_hold_every_cell_with_three_seeds(workspace, monkeypatch):
    built = []
    monkeypatch.setattr("seqexp.sweeps.sweeper.Sweep.run", lambda sweep: built.append(sweep))
    workspace.train("-m", "+search=cells", "optim.lr=0.01,0.02", status=None)
    expected = {cell for cell in options("cell") if "heads" not in option_values("cell", cell)}
    assert {trial.config.choices["cell"] for trial in built[0].samples} == expected and built[0].total == 32
    workspace.write("text.txt", "to be, or not to be\n" * 500)
    workspace.train("-m", "+search=layers", "data.train=text.txt", status=None)
    others = set(options("cell")) - expected | {"lstm", "gated_delta+attention"}
    assert {trial.config.choices["cell"] for trial in built[1].samples} == others and built[1].total == 40


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("-m model.hidden=8,-1", "model.hidden=-1"),
        ("-m cell=gru,lsmt", "cell/lsmt"),
        ("-m cell=lstm,gru cell.forget_bias=1", "Trial cell=gru: "),
        ("-m cell=dynamic_gru_v2 cell.gate_order=zrh,abc", "cell.gate_order=abc"),
        ("-m carry=stateful,sentence", "carry=sentence"),
        ("-m model.hidden=8,1000000", "model.hidden=1000000"),
        ("-m seed=range(200) data.seed=range(200)", "40,000"),
        ("-m seed=range(0)", "seed=range(0)"),
        ("-m seed=0,1 resume=last", "resume="),
        ("-m seed=0,1 init_from=last", "init_from=last"),
        ("-m tracking.sweep=a,b", "tracking.sweep"),
        ("-m seed=0,1 search.sampler=random", "search.trials"),
        ("-m optim.lr=tag(log,interval(0,1))", "optim.lr"),
        ("-m optim.lr=interval(1,0.1)", "optim.lr"),
        ("-m model.dropout=interval(0,1.5)", "model.dropout=1.5"),
        ("-m optim.lr=interval(0.1,1) seed=0,1", "seed"),
        ("-m optim.lr=interval(0.1,1) data.valid_share=0", "valid"),
        ("-m search.trials=3", "interval("),
        ("-m +search=quick search.trials=0", "search.trials=0"),
        ("-m +search=quick search.trails=5", "search.trails"),
        ("-m +search=slow", "search/slow"),
        ("-m seed=0,1 search.tune=optim.lr", "optim.lr"),
        ("-m seed=0,1 search.tune=seed", "seed"),
        ("-m optim.lr=interval(0.1,1) search.tune=optim.lr", "search.tune"),
        ("-m optim.lr=0.1,1 search.tune=optim.lr data.valid_share=0", "valid"),
        ("-m seed=0,1 hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs=0"),
        ("+search=quick", "-m"),
    ],
)
def test_a_mistake_in_any_trial_is_refused_before_the_first_starts(workspace, arguments, named):
    assert named in workspace.refusal("train", "+exp=recall", "data.sequences=20", *arguments.split())
    assert not workspace.runs()
