"""What was decided from a table is shown, stored in the run, and used again."""

import json

import numpy as np
import pandas as pd
import yaml

SMALL = ["data=table", "data.train=sales.csv", "data.target=sold", "task=next_step", "model.hidden=4"]


def sales():
    levels = [pd.date_range("2024-01-01", periods=40), ["S/0", "S1"], ["007", "I/1"]]
    frame = pd.MultiIndex.from_product(levels, names=["day", "store", "item"]).to_frame(index=False)
    return frame.assign(sold=np.random.default_rng(0).poisson(50, len(frame)))


def test_a_run_stores_its_decisions_and_reads_later_files_by_them(workspace):
    workspace.write("sales.csv", sales().to_csv(index=False))
    decided = workspace.command("describe", *SMALL).result["decided"]
    assert (decided["time"], decided["id"], decided["interval"]) == ("day", ["store", "item"], "1d")

    run = workspace.train(*SMALL, "trainer.max_steps=1")
    assert (run.out + run.err).count("data.time=day") == 1
    folder = workspace.artifacts(run.run_id)
    assert yaml.safe_load((folder / "config.yaml").read_text())["data"].items() >= decided.items()
    assert json.loads((folder / "run.json").read_text())["unresolved"]["data.id"] == "auto"
    workspace.train(*SMALL, "data.id=auto", "resume=last", "trainer.max_steps=2")

    # Alone, this file would have no id, a category, and two columns of dates.
    new = sales().query("store == 'S/0' and item == 'I/1'").assign(sky=["dry", "wet"] * 20, date="2025-01-01")
    workspace.write("new.csv", new[::-1].to_csv(index=False))
    workspace.command("predict", "run=last", "input=new.csv", "origins=last", "output=next.csv")
    (row,) = pd.read_csv(workspace.folder / "next.csv").itertuples()
    assert (row.store, row.item, row.target_time[:10]) == ("S/0", "I/1", "2024-02-10")


def test_a_sweep_that_goes_on_knows_its_trials_by_what_they_asked_for(workspace):
    workspace.write("sales.csv", sales().to_csv(index=False))
    for seeds in ("seed=0", "seed=0,1"):
        workspace.train("-m", *SMALL, "trainer.max_steps=1", "tracking.sweep=s", seeds)
    trials = [run.data.params for run in workspace.runs() if "data.time" in run.data.params]
    assert sorted((trial["seed"], trial["data.time"]) for trial in trials) == [("0", "day"), ("1", "day")]
