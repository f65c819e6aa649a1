"""A trained model reads what Python hands it by name, and a stream keeps to one series and to its grid."""

import io

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.errors import UserError

SMALL = ["model.hidden=8", "batching.size=4", "batching.window=10", "tracking.figures=false", "trainer.max_steps=3"]
RNG = np.random.default_rng(0)
LOG = pd.concat(
    pd.DataFrame({"machine": name, "ts": pd.date_range("2024-01-01", periods=240, freq="h")}).assign(
        temp=50 + 10 * np.sin(np.arange(240) * np.pi / 12) + RNG.normal(0, 0.5, 240), load=RNG.normal(size=240)
    )
    for name in ("a", "b")
)
ROWS = LOG.head(12)


def trained(space, keys, data):
    return seqexp.load(seqexp.fit([*SMALL, *keys, f"tracking.uri={space.uri}"], train=data).run_id, space.uri)


@pytest.fixture(scope="module")
def plain(module_workspace):
    return trained(module_workspace, ["task=next_step", "data.id=machine", "data.time=ts", "data.interval=1h"], LOG)


@pytest.fixture(scope="module")
def forecaster(module_workspace):
    keys = ["data.id=machine", "data.time=ts", "data.interval=1h", "data.target=temp", "data.calendar=true"]
    return trained(module_workspace, [*keys, "task.horizon=2", "trainer.refit=false"], LOG)


def fed(model, chunks):
    stream = model.stream()
    return np.concatenate([stream.feed(chunk) for chunk in chunks])


def test_a_row_is_read_by_its_names_whatever_holds_it(plain):
    (expected,) = plain.predict(ROWS[["temp", "load"]].to_numpy())
    turned = ROWS[["load", "ts", "temp", "machine"]]
    forms = [
        [row for _, row in turned.iterrows()],
        [row for _, row in turned.set_index("ts").iterrows()],
        [row for _, row in turned[["load", "temp"]].iterrows()],
        turned.to_dict("records"),
        list(turned.itertuples()),
        list(turned[["load", "temp"]].to_records(index=False)),
    ]
    for rows in forms:
        np.testing.assert_allclose(fed(plain, rows), expected, atol=1e-4)
    for whole in (forms[0], forms[3], forms[4], turned.to_dict("list"), turned.to_records(index=False)):
        np.testing.assert_allclose(plain.predict(whole), [expected], atol=1e-4)
    with pytest.raises(UserError, match="load"):
        plain.stream().feed(pd.Series({"temp": 50.0, "rpm": 1.0}))
    with pytest.raises(UserError, match="load"):
        plain.predict([ROWS[["temp", "load"]].rename(columns={"load": "rpm"})])


def test_a_run_on_a_list_of_frames_knows_their_names(module_workspace):
    frames = [LOG[["temp", "load"]][at : at + 40] for at in range(0, 480, 40)]
    model = trained(module_workspace, ["data.features=[f1,f0]"], frames)
    expected, turned = model.predict(frames[0].to_numpy()), frames[0][["load", "temp"]]
    for found in (model.predict([turned]), model.predict(turned), [fed(model, [row for _, row in turned.iterrows()])]):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_stream_fills_a_missing_value_with_the_last_one_and_says_nothing_else(plain, caplog):
    values = ROWS[["temp", "load"]].to_numpy().copy()
    values[5] = values[4]
    (expected,) = plain.predict(values)
    values[5] = -9999
    rows = ROWS.assign(temp=ROWS.temp.mask(ROWS.index == 5), load=ROWS.load.mask(ROWS.index == 5))
    masked = np.ma.masked_equal(values, -9999)
    for found in (fed(plain, masked), plain.predict(masked)[0], fed(plain, [rows[:5], rows[5:6], rows[6:]])):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert "mean" not in caplog.text


@pytest.mark.parametrize("name", ["plain", "forecaster"])
def test_a_stream_gives_missed_steps_their_place_on_the_grid(request, name):
    model = request.getfixturevalue(name)
    stream, file = model.stream(), io.BytesIO()
    first = stream.feed(ROWS[:4])
    np.savez(file, **stream.state)
    stream = model.stream(np.load(io.BytesIO(file.getvalue())))
    found = np.concatenate([first, stream.feed(ROWS[7:8]), stream.feed(ROWS[8:])])
    (expected,) = model.predict(ROWS.drop([4, 5, 6]))
    assert len(found) == 12
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_stream_refuses_rows_that_do_not_continue_it_and_stays_as_it_was(plain):
    first = plain.stream()
    first.feed(ROWS[:4])
    stream, following = plain.stream(first.state), ROWS[4:5]
    for wrong, named in [
        (following.assign(machine="b"), '"a".*"b"'),
        (ROWS[3:5], "03:00"),
        (ROWS[1:2], "01:00"),
        (following.assign(ts=pd.Timestamp("2024-01-01 03:30")), "data.interval"),
        (following.assign(ts=pd.Timestamp("2204-01-01")), "2204"),
    ]:
        with pytest.raises(UserError, match=named):
            stream.feed(wrong)
    np.testing.assert_array_equal(stream.feed(following), first.feed(following))


def test_a_model_of_hours_refuses_daily_rows(plain, forecaster):
    daily = ROWS.assign(ts=pd.date_range("2024-01-01", periods=12))
    for use in (plain.predict, forecaster.predict_table, forecaster.stream().feed):
        with pytest.raises(UserError, match="1h"):
            use(daily)


def test_cold_rows_have_no_anomaly_score(plain, forecaster):
    for model, cold in ((plain, 3), (forecaster, 24 + 7)):  # the eighth change over a day is at position 31
        table = model.predict_table(LOG).dropna(subset="actual")
        assert table["score"].isna().equals(table["position"] < cold)


def test_an_anomaly_score_rests_on_the_rows_before_it(forecaster):
    rows = LOG.head(240)
    spiked = rows.assign(temp=rows.temp + 500 * (rows.index == 100))
    clean, found, cut = (forecaster.predict_table(one).query("lead == 1") for one in (rows, spiked, spiked.head(101)))
    np.testing.assert_allclose(found["score"][:99], clean["score"][:99], rtol=1e-5)
    np.testing.assert_allclose(found["score"][:100], cut["score"][:100], rtol=1e-3)
    units = (found["prediction"] - found["actual"]).abs() / found["score"]
    changes = spiked.temp.diff(24).abs().expanding().mean()
    ratios = (units.to_numpy() / changes.to_numpy())[31:-1]
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-6)


def test_a_series_that_was_flat_scores_when_it_first_moves(forecaster):
    table = forecaster.predict_table(LOG.head(80).assign(temp=[50.0] * 70 + [90.0] + [50.0] * 9)).query("lead == 1")
    assert np.isfinite(table["score"][31:79]).all() and table["score"][:70].argmax() == 69


def test_a_stream_of_sums_skips_closed_days_and_takes_a_day_without_rows_for_0(module_workspace):
    days = pd.date_range("2024-01-01", periods=140)
    sales = pd.DataFrame({"day": days, "sold": RNG.uniform(5, 9, 140)})[days.day_of_week != 6]
    keys = ["task=next_step", "data.time=day", "data.interval=1d", "data.aggregate=sum", "data.closed=[sun]"]
    model = trained(module_workspace, keys, sales)
    found = fed(model, [sales[:5], sales[6:7]])  # Monday to Friday, and the next Monday
    (expected,) = model.predict(np.r_[sales.sold[:5], 0, sales.sold.iloc[6]])
    np.testing.assert_allclose(found, expected, atol=1e-4)
