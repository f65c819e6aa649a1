"""The effects of covariates: measured where they are significant, and given back at each lead."""

import re
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.data import Dataset, Sequence
from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.inference.predictions import ModelPredictor
from seqexp.nn.cells import GRU
from seqexp.tasks.forecast.covariates import covariate_effects
from seqexp.tasks.forecast.task import Forecast
from tests import models
from tests.tasks.forecast.shops import SMALL


def shops(sizes, factors):
    """Series with a trend and a week, and for each a promotion, an idle column, a counter and a constant."""
    rng, days = np.random.default_rng(0), np.arange(200.0)
    known = [np.c_[rng.random(200) < 0.2, rng.normal(size=200), days, np.ones(200)] for _ in sizes]
    plain = [size * (10 + days / 20 + 3 * np.sin(days * 2 * np.pi / 7) + rng.normal(0, 0.3, 200)) for size in sizes]
    return [one * factor ** its[:, 0] for one, its, factor in zip(plain, known, factors, strict=True)], known


def test_only_a_significant_effect_is_measured_whatever_the_size_trend_season_and_gaps():
    series, known = shops([1, 1000, 0], [1.5, 1.5, 1.5])
    series[0][50:60] = known[1][20:30, 0] = np.nan
    promo, *others = covariate_effects(series, known, 7)
    assert (np.exp(promo), others) == (pytest.approx(1.5, abs=0.02), [0, 0, 0])


def test_one_series_effect_is_not_forced_on_the_others():
    assert not covariate_effects(*shops([1, 1, 1], [1, 1, 4]), 7).any()


def test_slow_sellers_share_an_effect_that_none_of_them_shows_alone():
    rng = np.random.default_rng(0)
    promo = rng.random((100, 300, 1)) < 0.2
    sold = rng.poisson(0.3 * 1.6 ** promo[..., 0]) * 1.0
    assert not covariate_effects([sold[0]], [promo[0] * 1.0], 7).any()
    assert np.exp(covariate_effects(list(sold), list(promo * 1.0), 7)) == pytest.approx([1.6], rel=0.06)


def advertised(budgets):
    """Shops that advertise on a third of their days, each with its own budget. That doubles their sales."""
    rng, sequences = np.random.default_rng(0), []
    for budget in budgets:
        on = rng.random(120) < 0.3
        sold = 50 * 2.0**on * rng.normal(1, 0.02, 120)
        sequences.append(Sequence(str(budget), np.c_[sold, budget * on * rng.normal(1, 0.02, 120)]))
    return Dataset(sequences, features=("sold", "ads"), known=("ads",))


def test_an_input_that_is_often_0_counts_against_what_its_series_usually_spends():
    task = Forecast(season=1, context=8, horizon=2).fitted(advertised([10, 300, 5_000]))
    model = models.model_of(GRU, task.encoding, hidden=2)
    model.set_weights({name: np.zeros_like(one) for name, one in model.get_weights().items()})
    shops = advertised([2, 80_000]).train
    for shop in shops:
        shop.values[-2:] = [[np.nan, float(shop.id)], [np.nan, 0]]
    for outputs in ModelPredictor(models.scorer_of(model)).outputs(shops, [range(117, 118)] * 2):
        assert task.predict(model.head, outputs).ravel() == pytest.approx([100, 50], rel=0.04)


@pytest.mark.parametrize(
    ("past", "plan", "is_refused"),
    [((8, 10), 950, True), ((800, 1_000), 9.5, True), ((8, 10), 3, False), ((0, 1), 100, True), ((2, 30), -5, False)],
    ids=["cents", "dollars", "a clearance", "percent for a flag", "a frost"],
)
def test_a_single_series_plan_is_refused_only_far_outside_its_past(past, plan, is_refused):
    values = np.c_[np.arange(40.0) % 7, np.tile(past, 20)]
    task = Forecast().fitted(Dataset([Sequence("0", values)], features=("sold", "x"), known=("x",)))
    with pytest.raises(UserError, match='"x"') if is_refused else nullcontext():
        assert task.origins([Sequence("0", np.r_[values, [[np.nan, plan]]])], "last")[0].steps == [39]


def test_a_few_rows_show_no_effect():
    series, known = shops([1], [4])
    assert not covariate_effects([series[0][:12]], [known[0][:12]], 7).any()


@pytest.mark.parametrize(("transform", "spelled"), [("auto", np.array([0, 1])), ("none", np.array(["No", "Yes"]))])
def test_a_planned_promotion_is_forecast_from_a_few_hundred_days(workspace, capsys, transform, spelled):
    rng = np.random.default_rng(0)
    promo = np.r_[rng.random(300) < 0.25, 1, 0, 1]
    sales = np.r_[(20 + 30 * promo + rng.normal(0, 1, 303))[:300], [np.nan] * 3]
    table = pd.DataFrame({"day": pd.date_range("2023-01-02", periods=303), "promo": spelled[promo], "sales": sales})
    table.to_csv(workspace.folder / "sales.csv", index=False)
    keys = ["data.train=sales.csv", "data.time=day", "data.target=sales", "data.known=[promo]", "task.horizon=3"]
    run = workspace.train(*SMALL, *keys, f"task.transform={transform}", "trainer.max_steps=20", "trainer.refit=false")
    told = re.search(r"sales is multiplied by (\S+) for (1 more promo|promo=Yes against No)", run.out)
    assert float(told[1]) == pytest.approx(2.5, rel=0.05)
    assert run.metrics["test/mae"] < 1.5
    kiosk = table.assign(promo=spelled[promo & (table.index >= 300)], sales=sales / (1 + 1.5 * promo) / 100)
    others = [table, kiosk, table.assign(sales=sales * 0)]
    forecasts = seqexp.load(run.run_id, workspace.uri).predict_table
    shop, kiosk, closed = (forecasts(one, origins="last")["prediction"].tolist() for one in others)
    assert shop == pytest.approx([50, 20, 50], abs=1.5)
    assert kiosk == pytest.approx([0.5, 0.2, 0.5], abs=0.03)
    assert closed == pytest.approx([0, 0, 0], abs=0.03)
    if spelled.dtype.kind == "U":
        replanned = table.assign(promo=[*table.promo[:300], "yes", "No", "maybe"])
        halfway = (50 * 20) ** 0.5
        assert forecasts(replanned, origins="last")["prediction"].tolist() == pytest.approx([50, 20, halfway], abs=1.5)
        assert "maybe" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("marks", "kinds", "missing"),
    [(("Yes", ""), 2, 1), (("1", ""), 2, 1), (("Yes", "No", ""), 2, 21), (("Yes",), 1, 1)],
)
def test_an_empty_cell_among_marks_means_no_and_an_absent_day_is_no_empty_cell(tmp_path, marks, kinds, missing):
    rows = [f"{day},{day % 7 + 1},{marks[day % len(marks)]}\n" for day in range(60) if day != 9]
    (tmp_path / "sales.csv").write_text("".join(["day,sales,promo\n", *rows]))
    source = Table(train=str(tmp_path / "sales.csv"), time="day", interval=1, target="sales", known=["promo"])
    dataset = source.read("forecast")
    promo = np.concatenate([one.values[one.warmup :] for one in dataset.train + dataset.valid + dataset.test])
    promo = promo[:, list(dataset.features).index("promo")]
    assert np.isnan(promo[9]) and np.isnan(promo).sum() == missing
    assert len(set(promo[~np.isnan(promo)])) == kinds


@pytest.fixture
def flagged(tmp_path):
    """The keys of a file with a missing day, whose promotions are marked and whose other days are left empty."""
    rows = [f"{day},{day % 7 + 1},{day % 3},{'' if day % 5 else 'Yes'}\n" for day in range(60) if day != 9]
    (tmp_path / "sales.csv").write_text("".join(["day,sales,staff,promo\n", *rows]))
    return {"train": str(tmp_path / "sales.csv"), "time": "day", "interval": 1, "target": "sales"}


def test_a_flag_that_is_left_out_of_a_forecast_is_pointed_to_data_known(flagged):
    (note,) = (note for note in Table(**flagged).read("forecast").notes if '"promo"' in note)
    assert "data.known" in note
    labelled = Table(**flagged, target_role="number").read("regression")
    assert not any("data.known" in note for note in labelled.notes)


def test_a_flag_is_reported_once_and_named_among_the_filled_columns(flagged):
    flag, filled = (note for note in Table(**flagged, known=["promo"]).read("forecast").notes if '"promo"' in note)
    assert '"sales"' in filled and '"sales"' not in flag


def test_a_missing_plan_does_not_forbid_the_empty_cells_that_a_flag_takes(flagged):
    dataset = Table(**flagged, known=["promo"]).read("forecast")
    with pytest.raises(UserError, match='"promo"') as refusal:
        Forecast(horizon=3).fitted(dataset).origins(dataset.test, "last")
    assert "empty cell" not in str(refusal.value)
