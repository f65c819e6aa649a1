"""New rows go on from the run's own data, and forecasts are made as of a date."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.errors import UserError
from seqexp.training.scoring import Scorer
from tests.tasks.forecast.shops import TINY, stores

NUMBERS = ["prediction", "q0.1", "q0.9"]


@pytest.fixture(scope="module")
def run(module_workspace):
    """It has seen the days up to 30 April. A week has passed since, and three more days are planned."""
    space, table = module_workspace, stores(days=131)
    table.loc[table.day > "2024-05-07", "sold"] = np.nan
    space.write("sales.csv", table[table.day <= "2024-04-30"].to_csv(index=False))
    space.write("week.csv", table[table.day > "2024-04-30"].to_csv(index=False))
    run_id = space.train(*TINY, "data.train=sales.csv", "data.calendar=true").run_id
    week = table[table.day > "2024-04-30"]
    return SimpleNamespace(space=space, table=table, week=week, id=run_id, model=seqexp.load(run_id, space.uri))


@contextmanager
def moved(run):
    (run.space.folder / "sales.csv").rename(run.space.folder / "moved.csv")
    yield
    (run.space.folder / "moved.csv").rename(run.space.folder / "sales.csv")


def predicted(run, *keys):
    return pd.read_csv(run.space.command("predict", f"run={run.id}", *keys).result["output"])


def test_new_rows_alone_give_the_forecast_of_the_whole_file(run):
    whole = run.model.predict_table(run.table, origins="last")
    found = predicted(run, "input=week.csv", "origins=last")
    assert found[["store", "item"]].drop_duplicates().to_numpy().tolist() == [[s, i] for s in "NS" for i in (1, 2)]
    assert sorted(set(found.target_time.str[:10])) == ["2024-05-08", "2024-05-09", "2024-05-10"]
    np.testing.assert_allclose(found[NUMBERS], whole[NUMBERS], rtol=1e-5)
    overlapping = run.table[run.table.day > "2024-04-27"]
    np.testing.assert_allclose(run.model.predict_table(overlapping, "last")[NUMBERS], whole[NUMBERS], rtol=1e-5)
    alone = run.model.predict_table(run.week, "last", history="none")
    assert not np.allclose(alone.prediction, whole.prediction, rtol=1e-3)


def test_one_pass_forecasts_and_draws_all_items_but_a_delisted_one(run, monkeypatch):
    table = run.table.query("not (store == 'S' and item == 2 and day > '2024-05-07')")
    table = table.assign(sold=table.sold.mask((table.store == "N") & (table.day > "2024-05-04")))
    run.space.write("ragged.csv", table.to_csv(index=False))
    steps, unroll = [], Scorer.unroll

    def counting(scorer, batch, *others):
        steps.append(batch.window.valid.sum())
        return unroll(scorer, batch, *others)

    monkeypatch.setattr(Scorer, "unroll", counting)
    done = run.space.command("predict", f"run={run.id}", "input=ragged.csv", "origins=last")
    days = pd.read_csv(done.result["output"]).groupby("id").target_time.agg(lambda times: list(times.str[:10]))
    assert days.to_dict() == {name: ["2024-05-08", "2024-05-09", "2024-05-10"] for name in ("N/1", "N/2", "S/1")}
    assert done.result["left_out"] == ["S/2"] and "S/2" in done.err
    assert sum(steps) == 3 * 131 and (done.folder / "forecast.png").is_file()


def test_every_new_step_is_predicted_as_in_the_whole_file_and_no_earlier_one(run):
    whole = np.array(run.model.predict(run.table))[:, -10:]
    np.testing.assert_allclose(run.model.predict(run.week), whole, rtol=1e-4)
    np.testing.assert_allclose(run.model.predict_table(run.week).prediction, whole.ravel(), rtol=1e-4)


def test_a_forecast_as_of_a_time_is_that_from_the_rows_up_to_it(run):
    times = ["2024-04-10", "2024-04-30"]
    found = predicted(run, "input=week.csv", f"origins=[{','.join(times)}]")
    for time in times:
        then = run.model.predict(run.table.assign(sold=run.table.sold.where(run.table.day <= time)))
        step = (pd.Timestamp(time) - run.table.day.min()).days
        own = found[found.time.str.startswith(time)]
        np.testing.assert_allclose(own.prediction, np.array(then)[:, step].ravel(), rtol=1e-4)
    plan = run.week.assign(sold=np.nan)
    np.testing.assert_allclose(run.model.predict_table(plan, "last").prediction, own.prediction, rtol=1e-4)


def test_a_plan_that_reaches_back_over_what_has_happened_does_not_undo_it(run):
    plan = run.table[run.table.day > "2024-04-01"].assign(sold=np.nan)
    expected = run.model.predict_table(run.table, "2024-04-30")
    for history in ("auto", run.space.folder / "sales.csv"):
        found = run.model.predict_table(plan, "last", history=history)
        assert sorted(set(found.target_time.str[:10])) == ["2024-05-01", "2024-05-02", "2024-05-03"]
        np.testing.assert_allclose(found[NUMBERS], expected[NUMBERS], rtol=1e-5)


def test_without_the_runs_data_only_short_rows_that_continue_it_are_refused(run):
    expected = run.model.predict_table(run.table, "last").prediction
    others = [run.week.assign(store=run.week.store + "ew"), run.table[run.table.day > "2024-02-01"]]
    before = [run.model.predict_table(other, "last") for other in others]
    with moved(run):
        assert "history=" in run.space.refusal("predict", f"run={run.id}", "input=week.csv", "origins=last")
        assert "history=" in run.space.refusal("evaluate", f"run={run.id}", "data.test=week.csv")
        found = run.model.predict_table(run.week, "last", history=run.space.folder / "moved.csv")
        np.testing.assert_allclose(found.prediction, expected, rtol=1e-5)
        for other, table in zip(others, before, strict=True):
            pd.testing.assert_frame_equal(run.model.predict_table(other, "last"), table)
        run.space.write("sales.csv", run.week.to_csv(index=False))
        with pytest.raises(UserError, match="history="):
            run.model.predict_table(run.week, "last")


def test_a_history_of_other_series_is_refused_and_is_never_written_over(run):
    with pytest.raises(UserError, match="history="):
        run.model.predict_table(run.week, "last", history=run.table.assign(store=run.table.store + "ew"))
    run.space.write("old.csv", "kept")
    assert "old.csv" in run.space.refusal(
        "predict", f"run={run.id}", "input=week.csv", "history=old.csv", "output=old.csv"
    )


def test_last_week_is_scored_as_the_forecasts_that_were_issued(run):
    issued = run.model.predict_table(run.table).query("time >= '2024-04-30'").dropna(subset="actual")
    errors = issued.prediction - issued.actual
    metrics = run.space.command("evaluate", f"run={run.id}", "data.test=week.csv").metrics
    assert metrics["test/coverage"] == pytest.approx(issued.actual.between(issued["q0.1"], issued["q0.9"]).mean())
    assert metrics["test/wape"] == pytest.approx(errors.abs().sum() / issued.actual.sum(), rel=1e-4)
    assert metrics["test/bias"] == pytest.approx(errors.sum() / issued.actual.sum(), abs=1e-5)
    alone = run.space.command("evaluate", f"run={run.id}", "data.test=week.csv", "history=none").metrics
    assert (metrics["test/targets"], alone["test/targets"]) == (4 * 7, 4 * 6)


def test_series_with_no_times_continue_by_their_ids_where_the_run_says_so(workspace):
    table = stores(days=60).query("item == 1")[["store", "promo", "sold"]]
    past, later = table.groupby("store").head(50), table.groupby("store").tail(10)
    workspace.write("past.csv", past.to_csv(index=False))
    workspace.write("later.csv", later.to_csv(index=False))
    run_id = workspace.train(
        *TINY, "data.train=past.csv", "data.id=store", "data.history=ids", "data.split=time"
    ).run_id
    assert workspace.command("evaluate", "run=last", "data.test=later.csv").metrics["test/targets"] == 2 * 10

    def first_positions(*parts):
        return model.predict_table(pd.concat(parts)).groupby("id").position.min().to_dict()

    model, is_north = seqexp.load(run_id, workspace.uri), "store == 'N'"
    other_south = table.query("store == 'S'").assign(sold=lambda rows: rows.sold + 100)
    assert first_positions(later.query(is_north), other_south) == {"N": 50, "S": 0}
    assert first_positions(past.query(is_north).tail(14), later.query("store == 'S'")) == {"N": 0, "S": 50}
    (workspace.folder / "past.csv").unlink()
    assert first_positions(later.assign(store=later.store + "ew")) == {"New": 0, "Sew": 0}
    with pytest.raises(UserError, match="history="):
        first_positions(later)
    # An earlier release stored no series, and its runs forecast from the input alone.
    (workspace.artifacts(run_id) / "series.json").unlink()
    model = seqexp.load(run_id, workspace.uri)
    assert first_positions(later) == {"N": 0, "S": 0}
