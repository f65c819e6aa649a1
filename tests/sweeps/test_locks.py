"""Two commands that run the same sweep."""

import json
import os

from tests.sweeps.trials import TINY


def test_a_sweep_started_twice_at_once_runs_each_trial_once_and_both_report_it(workspace):
    sweep = ("-m", *TINY, "seed=0,1,2", "tracking.sweep=twice", "tracking.figures=false")
    first, output = workspace.spawn("train", *sweep, env=os.environ | {"PYTHONUNBUFFERED": "1"})
    with first:
        next(line for line in first.stdout if line.startswith("Trial 1 of 3"))  # seconds before that trial has a run
        second = workspace.command("train", *sweep)
        _, errors = first.communicate()
    assert first.returncode == 0 and "failed" not in errors + second.err
    runs = workspace.runs()
    assert sorted(run.data.params["seed"] for run in runs) == ["0", "1", "2"]
    finished = {(run.info.run_id, "FINISHED") for run in runs}
    for result in (json.loads((output / "result.json").read_text()), second.result):
        assert {(trial["run_id"], trial["status"]) for trial in result["trials"]} == finished
