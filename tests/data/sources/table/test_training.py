"""Tables through the commands, and the two examples."""

import numpy as np
import pandas as pd

from scripts.prepare_turbofan import prepare
from seqexp.examples.sensors import sensor_log
from seqexp.training.checkpoint import read_arrays

SMALL = ["data=table", "data.id=machine", "data.time=ts", "data.interval=1h", "model.hidden=4", "batching.size=4"]


def test_changing_every_value_after_the_cut_leaves_the_last_weights_alone(workspace):
    log = sensor_log(machines=3, days=6).assign(spare=np.nan)
    workspace.write("logs.csv", log.to_csv(index=False))
    cut = workspace.command("describe", *SMALL[:4], "data.train=logs.csv").result["facts"]["cuts"]["valid"]
    later = log.ts.dt.round("h") >= pd.Timestamp(cut)
    log.loc[later, log.columns[2:]] = np.random.default_rng(0).normal(900, 300, (later.sum(), 4))
    workspace.write("changed.csv", log.to_csv(index=False))
    runs = [workspace.train(*SMALL, "trainer.epochs=2", f"data.train={name}.csv") for name in ("logs", "changed")]
    first, second = (read_arrays(workspace.artifacts(run.run_id) / "weights/last.npz") for run in runs)
    assert first.keys() == second.keys() != set()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])
    assert runs[1].metrics["valid/rmse"] > 10 * runs[0].metrics["valid/rmse"]


def test_lost_rows_get_their_steps_on_a_grid_that_is_named_once(workspace):
    workspace.write("logs.csv", sensor_log(machines=2, days=4).sample(frac=0.6, random_state=0).to_csv(index=False))
    outcome = workspace.command("describe", *SMALL[:3], "data.train=logs.csv")
    assert outcome.result["decided"]["interval"] == "1h"
    assert sum("data.interval=1h data.aggregate=mean" in note for note in outcome.result["notes"]) == 1


def test_the_cure_that_the_error_offers_can_be_typed(workspace):
    workspace.write("logs.csv", "Date;Time;T (°C)\n" + "".join(f"13/01/2024;{h}:00;{h},5\n" for h in range(20)))
    workspace.write("logs.csv", (workspace.folder / "logs.csv").read_text("utf-8").replace(";3,5", ";?3,5"))
    typed = ["data=table", "data.train=logs.csv", "data.time=[date,time]", "data.target=T (°C)", "data.decimal=,"]
    assert "data.missing='[\"?3,5\"]'" in workspace.refusal("describe", *typed)
    feature = workspace.command("describe", *typed, 'data.missing=["?3,5"]').result["features"]["T (°C)"]
    assert (feature["missing"], feature["max"]) == (1, 19.5)


def test_the_sensors_example_soon_beats_repeating_the_last_value(workspace):
    metrics = workspace.train("+exp=sensors", "trainer.epochs=3", "model.hidden=16").metrics
    assert metrics["test/rmse"] < metrics["test/baseline/last_value"]


def test_the_turbofan_tables_cap_the_life_in_training_and_score_each_test_engine_once(workspace, shared_data):
    tables = prepare(shared_data / "cmapss", "FD001")
    assert tables["train"].query("engine == 1").rul.tolist() == [125] * 66 + list(range(125, -1, -1))
    assert tables["test"].rul.dropna().tolist() == np.loadtxt(shared_data / "cmapss/RUL_FD001.txt").tolist()
    assert tables["test"].groupby("engine").tail(1).rul.notna().all()
    for name, table in tables.items():
        workspace.write(f"{name}.csv", table.to_csv(index=False))
    run = workspace.train("+exp=turbofan", "data.train=train.csv", "data.test=test.csv", "trainer.max_steps=1")
    assert run.metrics["test/targets"] == 100
