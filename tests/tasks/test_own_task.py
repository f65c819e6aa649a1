"""The manual's task of a user's own trains, predicts, compares and serves."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")


def test_the_time_until_an_event_is_learned_predicted_compared_and_served(workspace, monkeypatch):
    import mlflow

    for text, name in re.findall(r"```\w+\n(# (mine/\S*time_to_event\.\w+)\n.*?)```", MANUAL, re.DOTALL):
        workspace.write(name, text)
    steps = np.arange(60)
    phases = {f"m{number}": (steps + number) % 6 for number in range(12)}
    table = pd.concat(pd.DataFrame({"id": name, "wear": phase, "fault": phase == 5}) for name, phase in phases.items())
    table = table.astype({"wear": float, "fault": float})
    table.to_csv(workspace.folder / "log.csv", index=False)
    keys = ["--config-dir", "mine", "task=time_to_event", "data=table", "data.train=log.csv", "data.id=id"]
    keys += ["data.target=fault", "model.hidden=8", "optim.lr=0.03", "batching.window=6", "trainer.objective=late"]
    sweep = workspace.train("-m", *keys, "trainer.epochs=1,15")
    untrained, trained = (workspace.client.get_run(trial["run_id"]) for trial in sweep.result["trials"])
    assert trained.data.metrics["test/late"] == 0 < untrained.data.metrics["test/late"]
    assert trained.data.metrics["test/rmse"] < trained.data.metrics["test/baseline/mean"] / 3

    compared = workspace.command("compare", "sweep=last").result
    assert compared["metric"] == "valid/late" and compared["groups"][0]["settings"] == {"trainer.epochs": 15}

    run = f"run={trained.info.run_id}"
    assert "trust=true" in workspace.refusal("predict", run, "input=log.csv")
    rows = pd.read_csv(workspace.command("predict", run, "input=log.csv", "trust=true").result["output"])
    for name, phase in phases.items():
        expected = np.where(steps + 5 - phase < 60, 5 - phase, np.nan)
        np.testing.assert_array_equal(rows[rows["id"] == name]["actual"], expected)

    monkeypatch.setenv("SEQEXP_TRUST", "true")
    served = mlflow.pyfunc.load_model(str(workspace.artifacts(trained.info.run_id) / "model"))
    np.testing.assert_allclose(served.predict(table[["id", "wear"]])["prediction"], rows["prediction"], atol=1e-5)
