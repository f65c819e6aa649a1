"""One run on shops of unlike sizes, used in every way that a forecaster would."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.backend.runtime import tf
from seqexp.errors import UserError
from tests.tasks.forecast.shops import SHOP_KEYS, SIZES, SMALL, shop_table

TARGETS = ["sold", "visits"]


@pytest.fixture(scope="module")
def shops(module_workspace):
    """A run with every part of a forecast: known inputs, the calendar, a category, and two columns apart."""
    workspace, table = module_workspace, shop_table()
    table.to_csv(workspace.folder / "shops.csv", index=False)
    keys = [*SMALL, *SHOP_KEYS, "data.train=shops.csv", "trainer.max_steps=300", "optim.lr=0.01", "optim.average=0.9"]
    run = workspace.train(*keys, "tracking.figures=true", "trainer.validations=2")
    return SimpleNamespace(workspace=workspace, table=table, run=run, model=seqexp.load(run.run_id, workspace.uri))


def planned(table, days=3):
    """With the targets of each shop's last days left empty."""
    table = table.copy()
    table.loc[table.groupby("shop").tail(days).index, TARGETS] = np.nan
    return table


def picture(model, table):
    return model.task.origins_figure(model.scorer.model.head, *model.predictions(model.inputs.read(table), "last"))


def with_truth(forecasts, table):
    truth = table.melt(["shop", "day"], TARGETS, "target", "truth").rename(columns={"shop": "id", "day": "due"})
    return forecasts.assign(due=pd.to_datetime(forecasts["target_time"])).merge(truth)


def test_the_auto_keys_are_printed_and_stored(shops):
    assert "task.season=7 task.context=28" in shops.run.out
    tags = shops.workspace.client.get_run(shops.run.run_id).data.tags
    assert (tags["task.season"], tags["task.context"], tags["refit"]) == ("7", "28", "true")


def test_each_shop_beats_its_last_value_and_last_week_whatever_its_size(shops):
    rows = pd.read_csv(shops.workspace.artifacts(shops.run.run_id) / "backtest" / "series.csv")
    assert rows["id"].tolist() == ["'=mall", "'=mall", "kiosk", "kiosk", "store", "store"]
    sold = rows[rows["target"] == "sold"]
    assert (sold["mae"] < sold["seasonal_naive_mae"] / 2).all()
    last_value = shops.table.groupby("shop", sort=False)["sold"].apply(lambda sold: sold.diff().abs().tail(21).mean())
    assert (sold["mae"].to_numpy() < last_value.to_numpy() / 2).all()


def test_the_backtest_scores_every_origin_as_the_m4_competition_does(shops):
    rows, first = with_truth(shops.model.predict_table(shops.table), shops.table), pd.Timestamp("2023-07-10")
    assert str(first) in shops.run.out
    rows = rows[rows["position"] >= 188]
    past = shops.table[shops.table["day"] < first].set_index("shop")[TARGETS]
    scale = past.groupby("shop").diff(7).abs().groupby("shop").mean().stack()
    rows["error"] = (rows["prediction"] - rows["truth"]).abs()
    rows["mase"] = rows["error"] / scale[list(zip(rows["id"], rows["target"], strict=True))].to_numpy()
    rows["smape"] = 200 * rows["error"] / (rows["prediction"].abs() + rows["truth"].abs())
    misses = rows[["truth"]].to_numpy() - rows[["q0.1", "q0.5", "q0.9"]].to_numpy()
    pinball = np.maximum(misses * [0.1, 0.5, 0.9], misses * [-0.9, -0.5, -0.1]).mean(axis=1)
    rows["scaled_pinball"] = pinball * rows["mase"] / rows["error"]
    leads = pd.read_csv(shops.workspace.artifacts(shops.run.run_id) / "backtest" / "leads.csv")
    assert leads["forecasts"].tolist() == [6 * 21, 6 * 20, 6 * 19]
    for metric in ("mase", "smape", "scaled_pinball"):
        assert shops.run.metrics[f"test/{metric}"] == pytest.approx(rows[metric].mean(), rel=1e-3)
        np.testing.assert_allclose(leads[metric], rows.groupby("lead")[metric].mean(), rtol=1e-3)
    week_before = shops.table.groupby("shop")[TARGETS].shift(7).set_index([shops.table["shop"], shops.table["day"]])
    naive = week_before.stack()[list(zip(rows["id"], rows["due"], rows["target"], strict=True))].to_numpy()
    expected = np.sqrt(np.mean((naive - rows["truth"]) ** 2))
    assert shops.run.metrics["test/baseline/seasonal_naive"] == pytest.approx(expected, rel=1e-4)


def test_the_next_days_are_dated_and_drawn_and_follow_the_planned_promotion(shops):
    table = planned(shops.table)
    table.loc[table["sold"].isna(), "promo"] = [1, 0, 1] * 3
    table.to_csv(shops.workspace.folder / "planned.csv", index=False)
    done = shops.workspace.command("predict", "run=last", "input=planned.csv", "origins=last")
    rows = pd.read_csv(done.result["output"])
    assert len(rows) == 3 * 3 * 2
    assert sorted(set(pd.to_datetime(rows["target_time"]))) == list(pd.date_range("2023-07-28", periods=3))
    assert ((rows["q0.1"] <= rows["prediction"]) & (rows["prediction"] <= rows["q0.9"])).all()
    usual = np.outer(list(SIZES.values()), 1 + 0.2 * np.sin(np.arange(207, 210) * 2 * np.pi / 7))
    np.testing.assert_allclose(rows.query("target == 'sold'")["prediction"], (usual * [2.5, 1, 2.5]).ravel(), rtol=0.2)
    assert (done.folder / "forecast.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("count", "drawn"), [(4, 8), (13, 24)])
def test_the_picture_has_every_series_up_to_two_dozen(shops, count, drawn):
    kiosk = planned(shops.table[shops.table["shop"] == "kiosk"])
    assert len(picture(shops.model, pd.concat(kiosk.assign(shop=f"k{n}") for n in range(count))).axes) == drawn


def test_the_picture_reaches_back_over_a_year_of_weeks(shops):
    figure = picture(shops.model, planned(shops.table))
    (actual,) = (line for line in figure.axes[0].lines if line.get_label() == "actual")
    assert np.isfinite(actual.get_ydata()).sum() > 53


def test_the_picture_marks_the_days_of_a_promotion(shops):
    table = shops.table[shops.table["shop"] == "kiosk"]
    figure = picture(shops.model, planned(table))
    (marks,) = (line for line in figure.axes[0].lines if line.get_label() == "when promo is 1")
    days = table.tail(63).query("promo == 1")["day"]
    assert len(days) and list(pd.to_datetime(marks.get_xdata())) == list(days)


def test_the_picture_marks_the_rarer_value_and_the_same_one_in_every_shop(shops):
    table = planned(shops.table.assign(promo=(1 - shops.table["promo"]).where(shops.table["shop"] != "kiosk", 0)))
    figure = picture(shops.model, table)
    assert table["promo"].mean() > 0.5
    assert [text.get_text() for text in figure.legends[0].texts][2:] == ["80% interval", "when promo is 0"]


def test_an_absent_future_is_named_with_its_times(shops):
    with pytest.raises(UserError, match=r'=mall.*"promo".*2023-07-31.*2023-08-02.*empty cell in "promo"'):
        shops.model.predict_table(shops.table, origins="last")


def test_nothing_but_the_known_inputs_is_seen_of_the_future(shops):
    ours = shops.table.query("shop == 'store'").reset_index(drop=True)
    others, promoted = ours.copy(), ours.copy()
    others.loc[101:, ["sold", "visits", "kind"]] = -7.0, np.nan, "small"
    promoted.loc[102, "promo"] = 1 - ours.loc[102, "promo"]
    (first,), (second,), (third,) = map(shops.model.predict, (ours, others, promoted))
    assert first.shape == (210, 3, 2)
    np.testing.assert_array_equal(first[:101], second[:101])
    assert (first[101] != second[101]).all()
    assert np.argwhere((first != third)[:102, :, 0]).tolist() == [[99, 2], [100, 1], [101, 0]]


def test_a_stream_gives_the_same_forecasts_step_by_step_and_from_its_saved_state(shops):
    rows = shops.table.query("shop == 'kiosk'").head(40).reset_index(drop=True)
    rows.loc[[0, 9, 10], "sold"] = np.nan
    (expected,), stream, found = shops.model.predict(rows), shops.model.stream(), []
    for at in range(37):
        stream = shops.model.stream(stream.state) if at == 20 else stream
        found.append(stream.feed(rows[at : at + 1], future=rows[at + 1 : at + 4]))
    np.testing.assert_allclose(np.concatenate(found), expected[:37], rtol=1e-4)
    with pytest.raises(UserError, match='"promo"'):
        stream.feed(rows[37:38])


def test_the_served_model_gives_the_same_forecasts(shops):
    import mlflow

    table = planned(shops.table)
    served = mlflow.pyfunc.load_model(str(shops.workspace.artifacts(shops.run.run_id) / "model"))
    found = served.predict(table.assign(day=table["day"].astype(str)), params={"origins": "last"})
    expected = shops.model.predict_table(table, origins="last")
    np.testing.assert_allclose(found[["q0.1", "prediction", "q0.9"]], expected[["q0.1", "prediction", "q0.9"]], 1e-5)
    assert found["target_time"].tolist() == expected["target_time"].astype(str).tolist()


def test_the_saved_model_gives_the_same_forecasts_from_its_description_alone(shops):
    assert "format=saved_model" in shops.workspace.refusal("export", "run=last")
    shops.workspace.command("export", "run=last", "format=saved_model", "output=exported")
    folder, rows = shops.workspace.folder / "exported", shops.table.query("shop == 'store'").head(43)
    about, run = json.loads((folder / "model.json").read_text()), tf.saved_model.load(str(folder))
    coded = rows.assign(kind=about["categories"]["kind"].index("large") + 1)
    for name, values in {"weekday": rows["day"].dt.day_of_week + 1, "month": rows["day"].dt.month}.items():
        coded[f"calendar.{name}"] = values
    inputs = np.float32((coded[about["features"]] - about["input_scale"]["mean"]) / about["input_scale"]["deviation"])
    known = inputs[:, [about["features"].index(name) for name in about["known"]]]
    future, state, found = known[np.arange(40)[:, None] + [1, 2, 3]], np.float32(about["initial_state"]), []
    for steps in (slice(15), slice(15, 40)):
        results = run(inputs[steps, None], state, future[steps, None])
        found, state = [*found, results["outputs"].numpy()], results["next_state"]
    medians = np.concatenate(found).reshape(40, 3, 2, 4)[..., 1]
    medians = medians * about["target_scale"]["deviation"] + about["target_scale"]["mean"]
    np.testing.assert_allclose(medians, shops.model.predict(rows)[0][:40], rtol=1e-4)


@pytest.mark.parametrize(
    ("values", "low", "high"),
    [
        ([70.0], 60, 80),
        ([70.0, 75.0], 55, 90),
        ([9e6] * 40, 8.8e6, 9.2e6),
        ([0.0] * 40, 0, 0.1),
        ([20.0, 22.0, *[np.nan] * 50, 21.0], 18, 24),
        ([0.0, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0] * 6, 0, 3),
    ],
    ids=["new", "short", "constant", "zeros", "gaps", "intermittent"],
)
def test_an_odd_series_gets_a_sensible_forecast_that_is_never_negative(shops, values, low, high):
    values = values + [np.nan] * 3
    columns = {"day": pd.date_range("2024-03-01", periods=len(values)), "sold": values, "visits": values}
    rows = shops.model.predict_table(pd.DataFrame(columns).assign(shop="new", kind="?", promo=0), origins="last")
    assert rows["prediction"].between(low, high).all()
    assert (rows["q0.1"] >= 0).all()
    assert np.isfinite(rows["q0.9"]).all()


def test_a_spike_in_a_small_series_is_the_top_anomaly(shops):
    table = shops.table.copy()
    table.loc[210 + 150, "sold"] *= 100
    table.to_csv(shops.workspace.folder / "spike.csv", index=False)
    top, *others = shops.workspace.command("predict", "run=last", "input=spike.csv").result["surprises"]
    assert min(one["position"] for one in others) > 14  # none was forecast from less than two weeks
    assert (top["id"], top["position"], top["target"]) == ("kiosk", 150, "sold")


def test_evaluate_gives_the_runs_test_score_and_refuses_the_validation_data_of_a_refit(shops):
    again = shops.workspace.command("evaluate", "run=last").metrics
    assert again["test/mase"] == pytest.approx(shops.run.metrics["test/mase"])
    assert "trainer.refit" in shops.workspace.refusal("evaluate", "run=last", "split=valid")


def test_new_data_is_analysed_with_each_target_apart(shops):
    shops.table.groupby("shop").tail(30).to_csv(shops.workspace.folder / "month.csv", index=False)
    found = seqexp.analyze_run(shops.model, shops.workspace.folder / "month.csv", lags=24)
    assert [one.id for one in found.findings.sequences] == [f"{shop}/{target}" for shop in SIZES for target in TARGETS]


def test_weights_are_not_taken_over_under_another_view_of_the_history(shops):
    keys = [*SMALL, *SHOP_KEYS, "data.train=shops.csv", f"init_from={shops.run.run_id}", "task.context=14"]
    assert "task.context" in shops.workspace.refusal("train", *keys)


def test_with_all_context_a_forecaster_scores_as_on_its_split(shops):
    report = seqexp.analyze_run(shops.model, lags=24)
    scores = report.context["scaled_pinball"]
    assert scores.iloc[-1] == pytest.approx(shops.run.metrics["test/scaled_pinball"], rel=1e-4) != scores.iloc[0]
    assert len(report.reach) == 24 and (report.reach["gradient"] > 0).all()
    assert "task.context=28" in report.notes[-1]
