"""One run, backtested from cutoffs and against other models' tables."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import seqexp
from tests.runs.test_formats import restore
from tests.tasks.forecast.shops import TINY, stores

KEYS = [*TINY, "data.test_steps=6", "data.features=[sold]", "data.categories=[sign]", "trainer.refit=true"]


@pytest.fixture(scope="module")
def run(module_workspace):
    """Fitted on the days up to 24 April, and tested on six more. Three further days have happened since."""
    space, table = module_workspace, stores(days=124)
    table["region"] = np.where(table["item"] == 1, "coast", "hills")
    table["sign"] = np.where(table.day < "2024-04-12", "old", np.where(table.store == "N", "bright", "old"))
    space.write("sales.csv", table[table.day <= "2024-04-30"].to_csv(index=False))
    space.write("actuals.csv", table[table.day > "2024-04-30"].drop(columns="region").to_csv(index=False))
    run_id = space.train(*KEYS, "data.train=sales.csv", "data.id=[store,item]").run_id
    return SimpleNamespace(space=space, table=table, id=run_id, model=seqexp.load(run_id, space.uri))


def evaluated(run, *keys):
    done = run.space.command("evaluate", f"run={run.id}", *keys)
    done.tables = {path.stem: pd.read_csv(path) for path in done.folder.glob("backtest/*.csv")}
    return done


def refusal(run, *keys):
    return run.space.refusal("evaluate", f"run={run.id}", *keys)


def by_hand(rows):
    errors = rows.prediction - rows.actual
    covered = rows.actual.between(rows["q0.1"], rows["q0.9"]).mean()
    return pd.Series(
        {"wape": errors.abs().sum() / rows.actual.sum(), "bias": errors.sum() / rows.actual.sum(), "coverage": covered}
    )


def flat(run, days=("2024-05-01", "2024-05-02", "2024-05-03")):
    """As statsforecast writes it: two models, of which one has intervals."""
    rows = run.table[run.table.day.isin(pd.to_datetime(days))]
    table = pd.DataFrame({"unique_id": rows.store + "/" + rows["item"].astype(str), "ds": rows.day, "Low": 30.0})
    bounds = {"Fifty-lo-95": 1.0, "Fifty-LO-80": 40.0, "Fifty-hi-80": 60.0, "Fifty-hi-95": 999.0}
    return table.assign(Fifty=50.0, **bounds), rows.sold


def test_cutoffs_are_a_horizon_apart_and_are_scored_by_series_lead_and_group(run):
    done = evaluated(run, "cutoffs=2", "by=[store,region,promo]")
    rows = run.model.predict_table(run.table)
    rows = rows[rows.time.str[:10].isin(["2024-04-24", "2024-04-27"])].assign(
        day=lambda own: pd.to_datetime(own.target_time)
    )
    rows = rows.merge(run.table[["store", "item", "day", "region", "promo"]].astype({"item": rows["item"].dtype}))
    for metric, score in by_hand(rows).items():
        assert done.metrics[f"test/{metric}"] == pytest.approx(score, abs=1e-5)
    groups = {"series": "id", "leads": "lead", "cutoffs": "time", "by_store": "store", "by_region": "region"}
    for name, column in (groups | {"by_promo": "promo"}).items():
        ours = done.tables[name].query("model == 'seqexp'").sort_values(done.tables[name].columns[0])
        np.testing.assert_allclose(ours[["wape", "bias", "coverage"]], rows.groupby(column).apply(by_hand), atol=1e-5)

    past = run.table[run.table.day <= "2024-04-24"].set_index(["store", "item"]).sold
    scale = past.groupby(level=[0, 1]).diff(7).abs().groupby(level=[0, 1]).mean().to_numpy().repeat(6)
    assert done.metrics["test/mase"] == pytest.approx(((rows.prediction - rows.actual).abs() / scale).mean(), 1e-4)
    weekly = run.table.sold.diff(7)[run.table.day.between("2024-04-25", "2024-04-30")]
    assert done.metrics["test/mae/seasonal_naive"] == pytest.approx(weekly.abs().mean())
    assert str(done.folder / "backtest") in done.out
    stored = run.space.artifacts(run.id).glob("evaluate-cutoffs_2*/by_*.csv")
    assert {path.name for path in stored} == {"by_store.csv", "by_promo.csv"}  # the run does not read the region


def test_groups_alone_break_down_the_test_score(run):
    done, plain = evaluated(run, "by=store"), evaluated(run)
    for metric in ("mase", "wape", "bias", "coverage", "scaled_pinball"):
        assert done.metrics[f"test/{metric}"] == pytest.approx(plain.metrics[f"test/{metric}"], abs=1e-4)
    assert plain.tables["series"]["store"].tolist() == list("NNSS")
    assert plain.tables["series"]["coverage"].mean() == pytest.approx(plain.metrics["test/coverage"])


def test_nothing_after_a_cutoff_reaches_a_model_that_is_refitted_before_it(run):
    """It is the model that `train` makes of the rows up to then: the sign's later level is unseen to both."""
    done = evaluated(run, "cutoffs=[2024-04-10,2024-04-20]", "refit=true")
    ours = done.tables["forecasts"].query("model == 'seqexp'")
    keys = [
        *KEYS,
        "data.id=[store,item]",
        "data.test_steps=0",
        f"tracking.uri={run.space.uri}",
        "tracking.figures=false",
    ]
    then = seqexp.load(seqexp.fit(keys, train=run.table[run.table.day <= "2024-04-10"]).run_id, run.space.uri)
    expected = then.predict_table(run.table, origins=["2024-04-10", "2024-04-20"])
    is_first = ours.cutoff.str.startswith("2024-04-10").to_numpy()
    np.testing.assert_allclose(ours.prediction[is_first], expected.prediction[is_first], rtol=1e-5)
    assert not np.allclose(ours.prediction[~is_first], expected.prediction[~is_first], rtol=1e-3)

    once = evaluated(run, "cutoffs=[2024-04-10,2024-04-20]").tables["forecasts"].query("model == 'seqexp'")
    np.testing.assert_allclose(once.prediction, expected.prediction, rtol=1e-5)


def test_a_refit_learns_from_all_of_the_runs_series_though_few_are_scored(run):
    one = run.table.query("store == 'N' and item == 1 and day > '2024-04-30'")
    run.space.write("one.csv", one.drop(columns="region").to_csv(index=False))
    found = [evaluated(run, "cutoffs=1", "refit=true", f"data.test={name}") for name in ("one.csv", "actuals.csv")]
    alone, among_all = (done.tables["forecasts"].query("model == 'seqexp'") for done in found)
    np.testing.assert_allclose(alone.prediction, among_all.query("id == 'N/1'").prediction, rtol=1e-5)


def test_anyones_forecasts_are_scored_beside_the_runs_and_logged(run):
    table, sold = flat(run)
    run.space.write("ets.csv", table.to_csv())
    plan = run.table.assign(sold=run.table.sold.where(run.table.day <= "2024-04-30"))
    issued = run.model.predict_table(plan, origins="last")
    run.space.write("last_week.csv", issued.to_csv(index=False))
    done = evaluated(run, "forecasts=[last_week.csv,ets.csv]", "data.test=actuals.csv", "by=[region]")
    assert done.tables["models"]["model"].tolist() == ["seqexp", "last_week", "Low", "Fifty", "seasonal_naive"]
    for metric, score in by_hand(issued.assign(actual=sold.to_numpy())).items():
        assert done.metrics[f"test/{metric}"] == pytest.approx(score, abs=1e-5)
        assert done.metrics[f"test/{metric}/last_week"] == pytest.approx(score, abs=1e-5)
    assert done.metrics["test/bias/Low"] == pytest.approx(30 / sold.mean() - 1)
    assert done.metrics["test/coverage/Fifty"] == pytest.approx(sold.between(40, 60).mean())
    assert "test/coverage/Low" not in done.metrics
    assert set(done.tables["by_region"]["region"]) == {"coast", "hills"}
    logged = run.space.client.get_run(run.id).data.metrics
    assert [value for key, value in logged.items() if key.endswith("/bias/Low")] == [done.metrics["test/bias/Low"]]
    assert not list(run.space.artifacts(run.id).glob("evaluate-cutoffs_1*"))


def test_models_are_compared_on_the_points_that_all_have_from_the_cutoffs_of_their_table(run):
    days = pd.date_range("2024-04-26", periods=3)
    parts = [
        flat(run, days + pd.Timedelta(days=n))[0].assign(cutoff=days[0] + pd.Timedelta(days=n - 1)) for n in (0, 2)
    ]
    run.space.write("cv.csv", pd.concat(parts).query("unique_id != 'S/2'").assign(y=-1.0).to_csv(index=False))
    done = evaluated(run, "forecasts=cv.csv")
    assert done.tables["models"]["forecasts"].tolist() == [3 * 2 * 3] * 4
    assert sorted(set(done.tables["cutoffs"]["cutoff"].str[:10])) == ["2024-04-25", "2024-04-27"]
    sold = run.table.query("store == 'N' or item == 1").set_index("day").sold
    expected = pd.concat([sold[days], sold[days + pd.Timedelta(days=2)]])
    assert done.metrics["test/mae/Low"] == pytest.approx((expected - 30).abs().mean())


def test_a_table_is_scored_without_the_runs_data_only_on_request(run):
    table, sold = flat(run)
    run.space.write("ets.csv", table.to_csv(index=False))
    keys = ("forecasts=ets.csv", "data.test=actuals.csv")
    shutil.move(run.space.folder / "sales.csv", run.space.folder / "moved.csv")
    try:
        assert "history=" in refusal(run, *keys)
        alone, given = evaluated(run, *keys, "history=none"), evaluated(run, *keys, "history=moved.csv")
    finally:
        shutil.move(run.space.folder / "moved.csv", run.space.folder / "sales.csv")
    assert alone.metrics["test/mae/Low"] == given.metrics["test/mae/Low"] == pytest.approx((sold - 30).abs().mean())
    assert "test/mae" in given.metrics.keys() - alone.metrics.keys()
    assert alone.tables["leads"]["lead"].unique().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("cutoffs=3 refit=false", "refit=true"),
        ("cutoffs=99", "cutoffs=99"),
        ("cutoffs=0", "cutoffs=0"),
        ("cutoffs=[]", "cutoffs"),
        ("cutoffs=[2025-01-01]", "cutoffs=2025-01-01"),
        ("cutoffs=2024-01-01", "cutoffs="),
        ("refit=true", "cutoffs="),
        ("cutoffs=1 carry=stateless", "carry"),
        ("cutoffs=1 by=[colour]", "by=colour"),
        ("forecasts=ahead.csv", "data.test"),
        ("forecasts=twice.csv data.test=actuals.csv", "line 14"),
        ("forecasts=visits.csv data.test=actuals.csv", '"target"'),
        ("forecasts=nowhere.csv", "nowhere.csv"),
    ],
)
def test_a_backtest_that_cannot_be_made_is_refused(run, keys, named):
    table, _ = flat(run)
    run.space.write("ahead.csv", table.to_csv(index=False))
    run.space.write("visits.csv", table.assign(target="visits").to_csv(index=False))
    run.space.write("twice.csv", pd.concat([table, table]).to_csv(index=False))
    assert named in refusal(run, *keys.split())


def test_a_bad_cell_among_forecasts_is_refused_with_no_key_that_evaluate_lacks(run):
    table = flat(run)[0].astype({"Low": object}).reset_index(drop=True)
    table.loc[[2, 3, 4], "Low"] = ["oops", "30,5", 30.5]
    run.space.write("bad.csv", table.to_csv(index=False))
    message = refusal(run, "forecasts=bad.csv", "data.test=actuals.csv")
    assert (
        "line 4" in message and "line 5" in message and "data.missing" not in message and "data.decimal" not in message
    )


def test_runs_are_not_ranked_by_their_signed_bias(run):
    assert "metric=" in run.space.refusal("compare", f"runs=[{run.id}]", "metric=test/bias")


def test_series_that_count_their_own_steps_are_cut_back_from_their_own_ends(workspace):
    table = stores(days=60).query("store == 'N'").assign(ds=lambda own: own.groupby("item").cumcount())
    table = table.query("item == 1 or ds < 45")[["item", "ds", "promo", "sold"]]
    workspace.write("m3.csv", table.to_csv(index=False))
    workspace.train(*TINY, "data.train=m3.csv", "data.id=item", "data.time=ds", "data.test_steps=6")
    done = workspace.command("evaluate", "run=last", "cutoffs=2", "refit=false")
    rows = pd.read_csv(done.folder / "backtest" / "forecasts.csv").query("model == 'seqexp'")
    assert rows.groupby("item")["target_time"].agg(list).tolist() == [list(range(54, 60)), list(range(39, 45))]
    assert "refit=true" in workspace.refusal("evaluate", "run=last", "cutoffs=3", "refit=false")


def test_a_run_of_an_earlier_release_is_backtested_and_knows_what_it_has_seen(workspace):
    restore(workspace, 2, "promotion", "shops.csv")
    metrics = workspace.command("evaluate", "run=last", "cutoffs=1", "refit=false", "trust=true").metrics
    assert metrics["test/forecasts"] == metrics["test/forecasts/seasonal_naive"] > 0
    assert "refit=true" in workspace.refusal("evaluate", "run=last", "cutoffs=8", "refit=false", "trust=true")
