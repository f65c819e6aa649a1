"""One run on the made-up retail panel, held to the effects and the demand that the panel was made with."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.errors import UserError
from seqexp.examples.retail import retail_panel
from tests.tasks.forecast.shops import SMALL

HORIZON = 7


@pytest.fixture(scope="module")
def shop(module_workspace):
    panel = retail_panel(items=60, days=200, planned=HORIZON).astype({"sales": float})
    panel.to_csv(module_workspace.folder / "sales.csv", index=False)
    keys = ["data.train=sales.csv", "data.target=sales", "data.known=[price,promo]", f"task.horizon={HORIZON}"]
    keys += ["data.test_share=0", "trainer.max_steps=250", "optim.lr=0.01", "optim.average=0.9", "trainer.refit=false"]
    run = module_workspace.train(*SMALL, *keys, "trainer.validations=1")
    model = seqexp.load(run.run_id, module_workspace.uri)
    return SimpleNamespace(workspace=module_workspace, panel=panel, run=run, model=model)


def of_kind(panel, kind):
    return panel[panel["item"].str.startswith(kind)]


def replanned(panel, factor):
    return panel.assign(price=panel["price"].where(panel["sales"].notna(), panel["price"] * factor))


def demand(model, panel):
    return model.predict_table(panel, origins="last").groupby("id")["mean"].sum()


def test_a_price_cut_sells_as_much_more_of_a_cheap_item_as_of_a_dear_one(shop):
    steady = of_kind(shop.panel, "steady")
    assert steady["price"].max() > 100 * steady["price"].min()
    gains = demand(shop.model, replanned(steady, 0.8)) / demand(shop.model, steady) - 1
    np.testing.assert_allclose(gains, 0.8**-1.5 - 1, rtol=0.25)


def test_an_items_prices_may_be_in_any_unit_throughout(shop):
    in_cents = shop.panel.assign(price=100 * shop.panel["price"])
    np.testing.assert_allclose(demand(shop.model, in_cents), demand(shop.model, shop.panel), rtol=1e-3)


@pytest.mark.parametrize("factor", [100, 0.01, 0, -1])
def test_a_plan_in_another_unit_than_the_past_is_refused(shop, factor):
    rows = replanned(shop.panel[shop.panel["item"] == "steady-001"], factor)
    for origins in ("last", "all"):
        with pytest.raises(UserError, match=r'steady-001.*"price".*2024-07-19'):
            shop.model.predict_table(rows, origins=origins)
    with pytest.raises(UserError, match='"price"'):
        shop.model.stream().feed(rows[:-HORIZON], future=rows[-HORIZON:])


def test_the_means_of_slow_sellers_add_up_to_their_demand_and_their_medians_do_not(shop):
    unseen = of_kind(retail_panel(items=150, days=200, planned=HORIZON, seed=1).astype({"sales": float}), "slow")
    sums = (
        shop.model.predict_table(unseen, history="none").dropna(subset="actual")[["mean", "prediction", "actual"]].sum()
    )
    assert sums["mean"] == pytest.approx(sums["actual"], rel=0.1)
    assert sums["prediction"] < 0.7 * sums["actual"]


@pytest.mark.parametrize("days", [0, 1, 5])
def test_a_new_items_interval_is_as_wide_as_new_items_errors_are(shop, days):
    unseen = of_kind(retail_panel(items=500, days=60, planned=20, seed=1).astype({"sales": float}), "launch")
    unseen = unseen.groupby("item").head(max(days, 1) + HORIZON)
    age = unseen.groupby("item").cumcount()
    unseen = unseen.assign(date=pd.Timestamp("2025-01-01") + pd.to_timedelta(age, "D"))
    given = unseen.assign(sales=unseen["sales"].where(age < days))
    rows = shop.model.predict_table(given, origins="last", history="none")
    rows = rows.assign(item=rows["id"], date=pd.to_datetime(rows["target_time"])).merge(unseen.dropna())
    assert 0.7 <= rows["sales"].between(rows["q0.1"], rows["q0.9"]).mean() <= 0.9


def test_a_stream_gives_the_tables_quantiles_and_mean(shop):
    rows, stream = shop.panel[shop.panel["item"] == "steady-004"], shop.model.stream()
    stream.feed(rows[:150], future=rows[150:157])
    stream = shop.model.stream(stream.state)
    stream.feed(rows[150:-HORIZON], future=rows[-HORIZON:])
    expected = shop.model.predict_table(rows, origins="last")
    for name in ("q0.1", "q0.9", "mean"):
        np.testing.assert_allclose(stream.columns[name][-1, :, 0], expected[name], rtol=1e-4)
