"""Short histories: the simulated series that are trained on beside them, and their default test."""

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.data import Dataset, Sequence
from seqexp.data.batching.options import Even, Packed
from seqexp.data.carry import Stateful
from seqexp.experiment.preparation import prepared
from seqexp.tasks.forecast.task import Forecast
from seqexp.training.feed import Cursor, TrainingFeed


def monthly(count, months=48, seed=0):
    """Sales that grow and wander, with 5% of noise, and half as much again in December."""
    rng, times = np.random.default_rng(seed), pd.date_range("2020-01", periods=months, freq="MS")
    logs = rng.normal(0.004, 0.01, (count, months)).cumsum(1) + rng.normal(0, 0.05, (count, months))
    sold = rng.uniform(100, 1000, (count, 1)) * np.exp(logs) * np.where(times.month == 12, 1.5, 1)
    return pd.DataFrame(
        {"shop": np.repeat([f"s{n}" for n in range(count)], months), "month": np.tile(times, count)}
    ).assign(sold=sold.ravel())


def prepare(table, *keys):
    composed = compose("train", ["data=table", "data.target=sold", "task.horizon=12", *keys])
    with prepared(Config(composed.values, composed.choices), given={"train": table}) as data:
        return data


def simulated(real, seasons=12, **keys):
    """[N,T]: an epoch's series beside one real one."""
    dataset = Dataset([Sequence("real", np.asarray(real, float)[:, None])])
    task = Forecast(season=seasons, simulated=0.999, **keys).fitted(dataset)
    return np.array([steps.inputs[:60, 0] for steps in task.simulator(dataset.train)(np.random.default_rng(0))])


@pytest.mark.parametrize(
    ("count", "keys", "fraction", "trainer"),
    [
        (4, [], 1 - 4 * 32 / 15_360, (60, 1, False)),
        (4, ["trainer.epochs=5", "trainer.validations=3", "trainer.refit=true"], 1 - 4 * 32 / 15_360, (5, 3, True)),
        (4, ["trainer.max_steps=20"], 0.5, (300, 10, "auto")),
        (4, ["task.simulated=0"], 0, (300, 10, "auto")),
        (240, [], 0.5, (300, 10, "auto")),
        (500, [], 0, (300, 10, "auto")),
    ],
)
def test_the_less_data_there_is_the_more_is_simulated_and_a_key_that_is_given_wins(count, keys, fraction, trainer):
    stored = prepare(monthly(count), *keys).config.values
    assert stored["task"]["simulated"] == pytest.approx(fraction, abs=1e-4)
    assert tuple(stored["trainer"][key] for key in ("epochs", "validations", "refit")) == trainer


def test_a_generator_is_refused_a_fraction_and_so_is_a_fraction_of_1(workspace):
    keys = ["+exp=stream", "task=forecast"]
    assert "task.simulated" in workspace.refusal("train", *keys, "task.simulated=0.5")
    assert "task.simulated" in workspace.refusal("train", *keys, "task.simulated=1")


@pytest.mark.parametrize("batching", [Even, Packed])
@pytest.mark.parametrize("channels", ["apart", "together"])
def test_an_epoch_has_each_real_step_once_and_new_simulated_ones_that_follow_the_seed(batching, channels):
    rng = np.random.default_rng(0)
    real = [np.c_[rng.uniform(5, 9, (length, 3)), rng.integers(1, 3, length)] for length in (30, 20)]
    columns = {"features": ("a", "b", "price", "kind"), "known": ("price",), "categories": {"kind": ("x", "y")}}
    dataset = Dataset([Sequence(str(n), values) for n, values in enumerate(real)], **columns)
    task = Forecast(horizon=2, season=4, simulated=0.8, channels=channels).fitted(dataset)

    def feed(seed):
        return TrainingFeed(dataset, task, batching(size=4, window=8), Stateful(), seed)

    def steps(seed, epoch):
        windows = [batch.window for batch in feed(seed).epoch(epoch)]
        columns = (np.c_[one.sequence[one.valid], one.position[one.valid], one.inputs[one.valid]] for one in windows)
        return pd.DataFrame(np.concatenate([*columns])).set_index([0, 1]).sort_index()

    first, count = steps(0, 1), 2 * task.lanes
    assert first.index.is_unique
    assert (len(first.loc[: count - 1]), len(first)) == (50 * task.lanes, 250 * task.lanes)
    assert first.equals(steps(0, 1))
    for other in (steps(0, 2), steps(1, 1)):
        assert other.loc[: count - 1].equals(first.loc[: count - 1])
        assert (other.loc[count:, 2] != first.loc[count:, 2]).mean() > 0.5
    whole = list(feed(0).seek(1, Cursor()))
    for (batch, _), (expected, _) in zip(feed(0).seek(1, whole[2][1]), whole[3:], strict=True):
        np.testing.assert_equal(batch.window.arrays(), expected.window.arrays())


def test_simulated_series_are_mostly_of_the_real_ones_kind():
    rng = np.random.default_rng(0)
    sales, slow, signed = map(simulated, (rng.uniform(900, 1100, 48), rng.poisson(0.5, 48), rng.normal(size=48)))
    assert np.nanmedian(sales) == pytest.approx(1000, rel=0.1)
    assert np.nanmin(sales) == np.nanmin(slow) == 0
    assert (sales == 0).any(axis=1).mean() < 0.15 < 0.5 < (slow == 0).any(axis=1).mean()
    assert (signed < 0).any(axis=1).mean() > 0.8
    assert np.nanmin(np.diff(simulated(rng.uniform(1, 2, 48).cumsum()))) >= 0


def test_simulated_series_have_every_season_of_the_calendar():
    times = pd.date_range("2024-01-01", periods=400, freq="h").to_numpy()
    train = [Sequence("real", np.random.default_rng(0).uniform(5, 9, (400, 1)), times=times)]
    task = Forecast(simulated=0.999, context=168).fitted(Dataset(train))
    drawn = np.array([steps.inputs[:330, 0] for steps in task.simulator(train)(np.random.default_rng(0))])

    def change(lag):
        return np.nanmean(np.abs(drawn[:, lag:] - drawn[:, :-lag]), axis=1)

    assert np.mean(change(24) < 0.8 * change(18)) > 0.2
    assert np.mean(change(168) < 0.8 * change(144)) > 0.1


@pytest.mark.parametrize(
    ("months", "keys", "tested"),
    [(48, [], 12), (40, [], 0), (200, [], 20), (48, ["data.test_steps=3"], 3), (50, ["data.test_share=0.2"], 10)],
)
def test_the_default_test_covers_every_lead_or_there_is_none(months, keys, tested):
    table = monthly(3, months + 12)
    table.loc[table.groupby("shop").tail(12).index, "sold"] = np.nan
    data = prepare(table, *keys)
    assert [np.isfinite(one.values[one.warmup :]).sum() for one in data.dataset.test] == [tested] * 3 * bool(tested)
    assert not data.dataset.warnings


def test_series_that_end_apart_are_tested_from_one_date():
    table = monthly(3, 60).query("shop != 's0' or month < '2024-11'")
    test = prepare(table).dataset.test
    assert [str(one.times[one.warmup])[:7] for one in test] == ["2024-01"] * 3


def test_after_four_series_of_48_months_the_interval_holds_and_a_peak_is_forecast(workspace):
    monthly(4).to_csv(workspace.folder / "sales.csv", index=False)
    keys = ["data=table", "data.train=sales.csv", "data.target=sold", "task.horizon=12"]
    run = workspace.train(*keys, "model.hidden=32", "trainer.max_steps=500")
    others = monthly(100, 60, seed=1)  # four series would measure the coverage too roughly
    rows = seqexp.load(run.run_id, workspace.uri).predict_table(others.query("month < '2024'"), origins="last")
    rows = rows.assign(month=pd.to_datetime(rows["target_time"])).merge(others, on=["shop", "month"])
    coverage, december = rows["sold"].between(rows["q0.1"], rows["q0.9"]).mean(), rows.query("lead == 12")
    peak = (december["prediction"] / december["sold"]).mean()  # a flat forecast gives 0.67
    assert 0.74 < coverage < 0.92
    assert peak > 0.85
