"""`predict` gives back a regular series' own times, on its grid and without one."""

import itertools

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.inference.inputs import new_data

OFFSETS = {
    None: ["h", "D", "B", "ME"],
    "15min": ["15min"],
    "1h": ["h"],
    "1d": ["D"],
    "1bd": ["B"],
    "1w": ["W-FRI", "W-SUN"],
    "1mo": ["MS", "ME", "BME"],
    "1q": ["QS-FEB", "QE"],
    "1y": ["YS", "YE-JUN"],
}
ZONES = [None, "UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe"]
BEFORE_A_CHANGE = {"Europe/Berlin": ["03-27", "10-30"], "America/New_York": ["03-13", "11-06"]}
BEFORE_A_CHANGE["Australia/Lord_Howe"] = ["04-03", "10-02"]


def regular(offset, zone, rng):
    """Forty times that cross a change of the zone's clock."""
    start = f"2021-{rng.choice(BEFORE_A_CHANGE.get(zone, ['01-01']))} {rng.choice(['20:00', '23:45'])}"
    if offset in ("15min", "h"):
        return pd.date_range(start, periods=40, freq=offset, tz=zone)
    return pd.date_range(start, periods=40, freq=offset).tz_localize(zone)


@pytest.fixture(scope="module")
def run(module_workspace):
    days = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=30), "x": np.sin(np.arange(30))})
    module_workspace.write("train.csv", days.to_csv(index=False))
    keys = ["data=table", "data.train=train.csv", "data.time=t", "data.interval=1d", "model.hidden=2"]
    return module_workspace.train(*keys, "batching.size=1", "trainer.max_steps=1").run_id


@pytest.fixture(scope="module")
def model(module_workspace, run):
    return seqexp.load(run, module_workspace.uri)


@pytest.mark.parametrize("interval", OFFSETS)
def test_predict_gives_back_a_regular_series_own_times(module_workspace, model, interval):
    rng = np.random.default_rng(list(OFFSETS).index(interval))
    # In place of a training at each interval.
    model.task.encoding.dialect.clear()
    model.inputs = new_data(model.task, model.saved.config.changed({"data.interval": interval or "none"}))
    for offset, zone in itertools.product(OFFSETS[interval], ZONES):
        times, lost = regular(offset, zone, rng), rng.choice(np.arange(1, 39), 4, replace=False)
        frame = pd.DataFrame({"t": times, "x": rng.normal(size=40)}).drop(lost)
        typed = bool(rng.integers(2))
        file = module_workspace.write("new", frame.to_parquet() if typed else frame.to_csv(index=False))
        table = model.predict_table(file)
        shown = table.time
        case = f"{offset} in {zone}, {'Parquet' if typed else 'CSV'}"
        assert (shown.drop(lost) if interval else shown).tolist() == [str(time) for time in frame.t], case
        if interval and (typed or zone is None):  # text does not tell when the clock changes in a gap
            assert shown.tolist() == [str(time) for time in times], case
            assert table.target_time[:-1].tolist() == [str(time) for time in times[1:]], case


def test_the_command_writes_the_times_with_their_offsets(module_workspace, run):
    times = [str(time) for time in pd.date_range("2024-03-20 18:00", periods=30, tz="Europe/Berlin")]
    module_workspace.write("evening.csv", pd.DataFrame({"t": times, "x": 0.5}).to_csv(index=False))
    module_workspace.command("predict", f"run={run}", "input=evening.csv", "output=out.csv")
    assert pd.read_csv(module_workspace.folder / "out.csv").time.tolist() == times
